//! A graph in a registry.
//!
//! A registry cannot compare and swap, so any write to the graph's tag may undo another. Each edit is therefore
//! stored first under a tag of its own, which nobody else writes. The graph names the edits that it includes, and
//! whoever reads it applies the others. An editor then writes the result until it finds nothing missing, which
//! serves those who copy or may read only the one tag.

use std::{collections::BTreeSet, time::Duration};

use serde_json::json;

use super::{
    document::{Document, Edit, Outcome},
    graph,
};
use crate::{
    source::oci::{
        self, Reference,
        artifact::{Artifacts, File},
        credentials::Credentials,
    },
    util::{backoff::Backoff, digest::Digest},
};

const GRAPH_TYPE: &str = "application/vnd.mainstay.graph.v1+json";
const EDIT_TYPE: &str = "application/vnd.mainstay.graph-edit.v1+json";
const EDIT_BYTES: usize = 1 << 20;
/// Leaves room for an edit's name in the 128 characters of a tag.
const TAG_LENGTH: usize = 80;
/// Of edits that the graph does not include.
const MISSING_EDITS: usize = 1000;
const ROUNDS: u32 = 20;
const TRIES: u32 = 5;
const PAUSE: Backoff = Backoff::new(50, 2);

/// `None` unless the text starts with `oci://`.
pub fn reference(text: &str) -> Option<Result<Reference, String>> {
    let name = text.strip_prefix("oci://")?;
    // The parser's error would quote a password, and it seeks a name with no registry on Docker Hub.
    let parsed = oci::parse(name).ok().filter(|parsed| name.starts_with(&format!("{}/", parsed.registry())));
    Some(parsed.ok_or("must look like oci://registry.example.com/platform:graph".into()))
}

/// All that a graph was made from.
#[derive(Clone, PartialEq)]
pub struct Revision {
    digest: Option<String>,
    edits: BTreeSet<String>,
}

pub struct Merged {
    pub document: Document,
    pub revision: Revision,
    /// The graph's own tag lacks some of the edits.
    is_ahead: bool,
}

pub struct Stored<'a> {
    pub artifacts: Artifacts<'a>,
    name: &'a Reference,
    /// An editor must see every edit. A reader who may not list tags makes do with the graph's own.
    is_editor: bool,
    /// This editor's edit, which a registry's list of tags may be slow to show.
    own_edit: Option<String>,
}

impl<'a> Stored<'a> {
    pub fn open(
        settings: &'a oci::Settings,
        credentials: &'a Credentials,
        name: &'a Reference,
    ) -> Result<Self, String> {
        let artifacts = Artifacts::open(settings, credentials, name)?;
        Ok(Self { artifacts, name, is_editor: false, own_edit: None })
    }

    fn tag(&self) -> &'a str {
        self.name.digest().or(self.name.tag()).unwrap_or_default()
    }

    fn edit_tag(&self, edit: &str) -> String {
        format!("{}.edit-{edit}", self.tag())
    }

    /// Whether the graph's tag is listed, and the names of its edits.
    async fn list(&mut self) -> Result<(bool, BTreeSet<String>), String> {
        if self.name.digest().is_some() {
            return Ok((false, BTreeSet::new()));
        }
        let (tag, prefix) = (self.tag(), self.edit_tag(""));
        let tags = match self.artifacts.tags(tag).await? {
            None if self.is_editor => return Err("the registry does not list the repository's tags".into()),
            tags => tags.unwrap_or_default(),
        };
        let edits = tags.iter().filter_map(|tag| tag.strip_prefix(&prefix));
        let edits = edits.filter(|edit| number(edit).is_some()).map(String::from);
        Ok((tags.contains(tag), edits.chain(self.own_edit.clone()).collect()))
    }

    /// Downloads no manifest and no blob.
    pub async fn is_still(&mut self, known: &Revision) -> Result<bool, String> {
        let digest = self.artifacts.digest(self.tag()).await?;
        Ok(digest.is_some() && digest == known.digest && self.list().await?.1 == known.edits)
    }

    /// The graph with every edit, if there is either.
    pub async fn read(&mut self) -> Result<Option<Merged>, String> {
        let (base, mut edits) = self.read_base().await?;
        if base.is_none() && edits.is_empty() {
            return Ok(None);
        }
        let parsed = base.as_ref().map(|base| Document::parse(&base.bytes));
        let mut document = parsed.transpose()?.unwrap_or_default();
        let mut missing: Vec<String> = edits.difference(&document.edits).cloned().collect();
        if missing.len() > MISSING_EDITS {
            return Err(format!("the graph lacks more than {MISSING_EDITS} of its edits"));
        }
        missing.sort_by_key(|edit| number(edit));
        let mut is_ahead = false;
        for name in missing {
            let tag = self.edit_tag(&name);
            let found = self.artifacts.pull(&tag, EDIT_BYTES).await.map_err(|why| format!("{tag}: {why}"))?;
            // A registry may list a tag that is still being written. Its author has been promised nothing yet.
            let Some(file) = found else {
                edits.remove(&name);
                continue;
            };
            let unknown = |_| format!("{tag} is not an edit that this mainstay knows");
            document.apply(&serde_json::from_slice(&file.bytes).map_err(unknown)?);
            is_ahead |= document.edits.insert(name);
        }
        let revision = Revision { digest: base.map(|base| base.digest), edits };
        Ok(Some(Merged { document, revision, is_ahead }))
    }

    /// A tag that is being replaced may seem absent, and starting from nothing would lose what was added by hand.
    async fn read_base(&mut self) -> Result<(Option<File>, BTreeSet<String>), String> {
        for failures in 1..=TRIES {
            let base = self.artifacts.pull(self.tag(), graph::BYTES).await?;
            let (is_listed, edits) = self.list().await?;
            if base.is_some() || !is_listed {
                return Ok((base, edits));
            }
            tokio::time::sleep(PAUSE.wait(failures, Duration::ZERO)).await;
        }
        Err("the registry lists the tag, and has no manifest for it".into())
    }

    pub async fn edit(mut self, edit: &Edit) -> Result<(Document, Outcome), String> {
        if self.name.digest().is_some() || self.tag().len() > TAG_LENGTH {
            return Err(format!("name it by a tag of at most {TAG_LENGTH} characters, with no digest"));
        }
        self.is_editor = true;
        let mut document = self.read().await?.map(|merged| merged.document).unwrap_or_default();
        let outcome = document.attempt(edit);
        match outcome {
            Outcome::Refused(_) => return Ok((document, outcome)),
            // An earlier run may have ended before it wrote the graph's tag.
            Outcome::Unchanged => {}
            Outcome::Changed => self.store(edit, document).await?,
        }
        let unfinished = |why| format!("the edit is stored, but the graph's own tag may lack it: {why}");
        let document = self.publish().await.map_err(unfinished)?;
        let outcome = document.objection(edit).map_or(outcome, Outcome::Refused);
        Ok((document, outcome))
    }

    /// An edit's number is higher than that of any which its author saw, so no clock decides their order.
    async fn store(&mut self, edit: &Edit, mut edited: Document) -> Result<(), String> {
        let last = edited.edits.iter().filter_map(|edit| number(edit)).max().unwrap_or(0);
        let next = last.checked_add(1).ok_or("the numbers of its edits are used up")?;
        let text = json!(edit).to_string();
        let name = format!("{next:06}-{}", Digest::of([&text]));
        // Nothing takes an edit back, so it must not spoil the graph.
        edited.edits.insert(name.clone());
        edited.to_bytes()?;
        if text.len() > EDIT_BYTES {
            return Err(format!("the edit is larger than {} MiB", EDIT_BYTES >> 20));
        }
        self.artifacts.push(&self.edit_tag(&name), EDIT_TYPE, "edit.json", text.as_bytes()).await?;
        self.own_edit = Some(name);
        Ok(())
    }

    /// Whoever writes the tag last reads it again afterwards, so it ends up with every edit.
    async fn publish(&mut self) -> Result<Document, String> {
        for round in 1..=ROUNDS {
            let merged = self.read().await?.filter(|merged| {
                self.own_edit.as_ref().is_none_or(|own| merged.document.edits.contains(own))
            });
            match merged {
                Some(Merged { document, is_ahead: false, .. }) => return Ok(document),
                Some(Merged { document, .. }) => {
                    self.artifacts.push(self.tag(), GRAPH_TYPE, "graph.json", &document.to_bytes()?).await?
                }
                None => {}
            }
            tokio::time::sleep(PAUSE.wait(round, Duration::ZERO)).await;
        }
        Err("it keeps changing; run the command again".into())
    }
}

fn number(edit: &str) -> Option<u32> {
    let (number, digest) = edit.split_once('-')?;
    number.parse().ok().filter(|_| digest.bytes().all(|byte| byte.is_ascii_hexdigit()))
}
