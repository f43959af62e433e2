//! Where a graph is kept.

use std::path::PathBuf;

use anyhow::anyhow;

use crate::{
    source::{
        channel::{
            document::{Document, Edit, Outcome},
            file,
            registry::{self, Stored},
        },
        oci::{self, Reference, credentials::Credentials},
    },
    util::task::off_thread,
};

#[derive(clap::Args)]
pub struct Location {
    /// The update graph: a file, or oci://REF with the credentials of `docker login`
    #[arg(long, env = "MAINSTAY_GRAPH", value_parser = place)]
    graph: Place,
    #[command(flatten)]
    pub registry: oci::Settings,
}

#[derive(Clone)]
enum Place {
    File(PathBuf),
    Registry(Reference),
}

fn place(text: &str) -> Result<Place, String> {
    match registry::reference(text) {
        Some(name) => name.map(Place::Registry),
        None if text.is_empty() || text.contains("://") => Err("must be a file, or start with oci://".into()),
        None => Ok(Place::File(text.into())),
    }
}

impl std::fmt::Display for Location {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.graph {
            Place::File(path) => write!(formatter, "{}", path.display()),
            Place::Registry(name) => write!(formatter, "oci://{name}"),
        }
    }
}

impl Location {
    /// The image with that tag in the graph's repository.
    pub fn beside(&self, tag: &str) -> Option<String> {
        let Place::Registry(name) = &self.graph else { return None };
        Some(format!("{}/{}:{tag}", name.registry(), name.repository()))
    }

    /// Never from a mirror, which may be behind.
    pub async fn read(&self) -> anyhow::Result<Option<Document>> {
        let read = async {
            match &self.graph {
                Place::File(path) => file::read(path).map_err(|error| error.to_string()),
                Place::Registry(name) => {
                    let merged = Stored::open(&self.registry, &Credentials::of_user(), name)?.read().await?;
                    Ok(merged.map(|merged| merged.document))
                }
            }
        };
        read.await.map_err(|why| anyhow!("cannot read {self}: {why}"))
    }

    pub async fn edit(&self, edit: Edit) -> anyhow::Result<(Document, Outcome)> {
        let edited = async {
            match self.graph.clone() {
                Place::File(path) => {
                    off_thread(move || file::edit(&path, &edit)).await?.map_err(|error| error.to_string())
                }
                Place::Registry(name) => {
                    Stored::open(&self.registry, &Credentials::of_user(), &name)?.edit(&edit).await
                }
            }
        };
        edited.await.map_err(|why| anyhow!("cannot edit {self}: {why}"))
    }
}
