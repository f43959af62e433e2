//! `mainstay channel promote`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};

use super::{
    Report, Subject,
    evidence::{self, Claim},
};
use crate::{
    api::{
        cluster_version::ClusterVersionSpec, condition::wall_clock, names::is_label_value, version::Version,
    },
    cli::{
        access::KubeconfigFile,
        fleet::{self, Fleet},
    },
    manifest::{self, Inputs},
    source::{
        channel::document::{Edit, Release},
        folder,
        oci::{self, credentials::Credentials, pull::pull},
    },
    util::duration::{self, YEAR},
};

#[derive(clap::Args)]
#[group(id = "promotion")]
pub struct Arguments {
    /// The channel
    #[arg(long, value_name = "CHANNEL", value_parser = channel)]
    to: String,
    /// The release's image [default: the one that the graph has, or else REPO:VERSION beside oci://REPO:TAG]
    #[arg(long, value_name = "REF")]
    image: Option<String>,
    /// The release's folder, if clusters read it from a folder of their own
    #[arg(long, conflicts_with = "image")]
    dir: Option<PathBuf>,
    /// Refuse unless the clusters of these contexts are Ready on this release
    #[arg(long, value_name = "CONTEXTS", value_delimiter = ',')]
    healthy_on: Vec<String>,
    /// How long they must have been so
    #[arg(long = "for", requires = "healthy_on", default_value = "0s", value_parser = duration::within::<0, YEAR>)]
    duration: Duration,
    /// Their ClusterVersion, if the image does not tell which of several is meant
    #[arg(long, value_name = "NAME", requires = "healthy_on")]
    cluster_version: Option<String>,
    #[command(flatten)]
    kubeconfig: KubeconfigFile,
    #[command(flatten)]
    pub subject: Subject,
    #[command(flatten)]
    fleet: fleet::Options,
}

fn channel(text: &str) -> Result<String, &'static str> {
    let is_valid = !text.is_empty() && is_label_value(text);
    is_valid
        .then(|| text.into())
        .ok_or("must have at most 63 letters and digits, with `.`, `_` or `-` between them")
}

pub async fn execute(arguments: Arguments) -> anyhow::Result<Report> {
    let Arguments { to, subject: subject @ Subject { version, graph, .. }, .. } = &arguments;
    let document = graph.read().await?.unwrap_or_default();
    let known = document.node(version).filter(|node| node.has_release());
    // The tag may have moved since the first promotion, and it is that release which clusters have tried.
    let is_read = known.is_none() || arguments.image.is_some() || arguments.dir.is_some();
    let is_blocked = document.node(version).is_some_and(|node| node.blocked().is_some());
    let release = if is_read && !is_blocked { Some(arguments.read_release().await?) } else { None };
    let image =
        release.as_ref().map_or(known.and_then(|node| node.image()), |release| release.image.as_deref());
    let edit = |time| Edit::Promote {
        version: version.clone(),
        channel: to.clone(),
        time,
        release: release.clone(),
    };
    if let Some(why) = document.objection(&edit(wall_clock())) {
        return Ok(Report { problems: vec![why], ..Report::default() });
    }

    let clusters = arguments.ask_clusters(image).await?;
    let (healthy, unfit): (Vec<_>, Vec<_>) = clusters.iter().partition(|verdict| verdict.problem.is_none());
    let [healthy, unfit] =
        [healthy, unfit].map(|verdicts| verdicts.iter().map(ToString::to_string).collect::<Vec<_>>());
    if !unfit.is_empty() {
        return Ok(Report { problems: unfit, remarks: healthy, clusters, ..Report::default() });
    }
    let promotion = subject.edit(edit(wall_clock()), |entry, is_new| {
        let image = entry.image.as_deref().unwrap_or("a folder");
        match entry.promoted.get(to).filter(|_| !is_new) {
            Some(time) => format!("{version} has been in {to} since {time}: {image}"),
            None => format!("Promoted {version} to {to}: {image}"),
        }
    });
    let report = promotion.await?;
    Ok(Report { remarks: [healthy, report.remarks].concat(), clusters, ..report })
}

impl Arguments {
    async fn read_release(&self) -> anyhow::Result<Release> {
        let Subject { version, graph, .. } = &self.subject;
        let (files, image, pushed_as) =
            match (&self.dir, self.image.clone().or_else(|| graph.beside(version))) {
                (Some(dir), _) => (folder::read(dir, Duration::ZERO)?, None, None),
                (None, Some(name)) => {
                    let name =
                        oci::parse(&name).map_err(|why| anyhow!("{why}; name the release with --image"))?;
                    let pulled = pull(&graph.registry, &Credentials::of_user(), &name, None).await;
                    let pulled = pulled.map_err(|failure| anyhow!(failure.message))?;
                    (pulled.files, Some(pulled.image), pulled.version.as_deref().map(Version::from))
                }
                (None, None) => bail!("{version} is new to {graph}; name its release with --image or --dir"),
            };
        let spec = ClusterVersionSpec::default();
        let inputs = Inputs {
            image: image.as_deref(),
            name: Some(version.clone()),
            is_for_any_cluster: true,
            ..Inputs::offline(&spec)
        };
        let metadata = manifest::load(files, &inputs).context("clusters would refuse the release")?.metadata;
        if let Some(other) =
            [metadata.version, pushed_as].iter().flatten().find(|declared| *declared != version)
        {
            bail!("the release says that it is version {:?}", &**other);
        }
        let previous = metadata.previous.unwrap_or_default();
        ensure!(previous.iter().all(Version::is_valid), "previous: each entry must be a version");
        Ok(Release { image, previous })
    }

    async fn ask_clusters(&self, image: Option<&str>) -> anyhow::Result<Vec<evidence::Verdict>> {
        if self.healthy_on.is_empty() {
            return Ok(Vec::new());
        }
        let unpinned =
            "the graph names the image by a tag, so no cluster can vouch for it; pin it with --image";
        let claim = Claim {
            version: &self.subject.version,
            digest: image.map(|image| oci::digest_of(image).context(unpinned)).transpose()?,
            duration: self.duration,
            name: self.cluster_version.as_deref(),
        };
        let fleet = Fleet::new(&self.kubeconfig, self.fleet.clone())?;
        Ok(claim.gather(fleet, self.healthy_on.clone()).await)
    }
}
