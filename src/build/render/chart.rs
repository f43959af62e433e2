//! Renders a chart often enough to tell that its output is fit to publish.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::{Faults, Job, Rendered};
use crate::{
    build::{
        bind,
        helm::Template,
        release_file::Chart,
        shape::{self, Object},
    },
    manifest::{problem::Problem, variables::references},
    util::text::some_of,
};

const UNSTABLE: &str = "differs between two renders. A generated key would be shared by every cluster. Have the chart \
    use a value or a Secret that exists or that the cluster makes, `bind` the field to a variable, or `exclude` the object";
const TRANSFORMED: &str = "is computed from a variable, whose value only a cluster knows. Have the chart use a Secret that \
    exists, `bind` the field to a variable that holds all of it, or `exclude` the object";

/// An install with the hooks of an upgrade, and the whole upgrade unless it is the same.
type Renders = (Vec<Object>, Option<Result<Vec<Object>, Faults>>);

impl Job<'_> {
    /// Most charts render an upgrade as they do an install, which also shows that nothing in them is random.
    pub(super) async fn chart(&self, chart: &Chart) -> Result<Rendered, Faults> {
        let template =
            Template::prepare(self.file, (self.component, chart), self.downloads, self.scratch).await;
        let template = template.map_err(|why| self.fault("helm", why))?;
        let names = self.variables_in(&template);
        let (objects, upgrade) = self.install_and_upgrade(&template, &names).await?;
        let objects = self.customize(objects)?;
        let has_clock = shape::mentions_the_time(&objects, Timestamp::now());
        if has_clock {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        if has_clock || upgrade.is_some() {
            self.require_same(&objects, self.install_and_upgrade(&template, &names).await?.0, UNSTABLE)?;
        }
        self.check_variables(&template, &names, &objects).await?;
        let note = match upgrade {
            None => None,
            Some(Err(faults)) => {
                Some(format!("it is rendered as for an install only: {}", Problem::messages(&faults)))
            }
            Some(Ok(mut upgrade)) => {
                bind::apply(self.component, &mut upgrade);
                upgrade.extend(hooks_beyond(&upgrade, &objects, ["pre-install", "post-install"]));
                let differences = shape::differences(&objects, &upgrade);
                let listed = some_of(&differences, 3, "; ");
                differences.first().map(|_| {
                    format!("it is rendered as for an install, and Helm's upgrade would differ in {listed}")
                })
            }
        };
        Ok(Rendered { objects, notes: note.into_iter().collect() })
    }

    async fn install_and_upgrade(&self, template: &Template, meant: &[&str]) -> Result<Renders, Faults> {
        let read = |rendered: Result<Vec<u8>, String>| {
            self.parse("helm template", &rendered.map_err(|why| self.fault("helm", why))?, |name| {
                meant.contains(&name)
            })
        };
        let (install, upgrade) = tokio::join!(template.render(false), template.render(true));
        let (upgrade, mut objects) = ((upgrade != install).then(|| read(upgrade)), read(install)?);
        if let Some(Ok(upgrade)) = &upgrade {
            objects.extend(hooks_beyond(&objects, upgrade, ["pre-upgrade", "post-upgrade"]));
        }
        Ok((objects, upgrade))
    }

    fn variables_in(&self, template: &Template) -> Vec<&str> {
        let written: BTreeSet<&str> = template.values().flat_map(references).collect();
        self.file.metadata.values.keys().map(String::as_str).filter(|name| written.contains(name)).collect()
    }

    /// A chart that hashes or encodes `${name}` would publish that text in place of the value. With the variables
    /// renamed, such a field comes out otherwise, and one that only passes them on does not.
    async fn check_variables(
        &self,
        template: &Template,
        names: &[&str],
        objects: &[Object],
    ) -> Result<(), Faults> {
        if names.is_empty() {
            return Ok(());
        }
        let aliases: Vec<String> = names.iter().map(|name| format!("other.{name}")).collect();
        let aliases: Vec<&str> = aliases.iter().map(String::as_str).collect();
        let renamed = template.with_values(|text| shape::rename(text, names, &aliases));
        let (mut probed, _) = self.install_and_upgrade(&renamed, names).await?;
        for object in &mut probed {
            shape::uncover_variables(&mut object.value, &aliases);
            shape::for_each_text(&mut object.value, &mut |text| *text = shape::rename(text, &aliases, names));
        }
        // New values restart pods without a checksum's help.
        let mut objects = objects.to_vec();
        objects.iter_mut().chain(&mut probed).for_each(|object| shape::drop_checksums(&mut object.value));
        self.require_same(&objects, probed, TRANSFORMED)
    }

    fn require_same(
        &self,
        customized: &[Object],
        mut other: Vec<Object>,
        otherwise: &str,
    ) -> Result<(), Faults> {
        bind::apply(self.component, &mut other);
        let differences = shape::differences(customized, &other);
        let faults: Faults = differences
            .iter()
            .flat_map(|what| self.fault("helm", format_args!("{what} {otherwise}")))
            .collect();
        if faults.is_empty() { Ok(()) } else { Err(faults) }
    }
}

/// The hooks for those events that `other` has and `known` lacks.
fn hooks_beyond(known: &[Object], other: &[Object], events: [&str; 2]) -> Vec<Object> {
    let known: BTreeSet<_> = known.iter().map(|object| &object.id).collect();
    other
        .iter()
        .filter(|object| !known.contains(&object.id) && object.is_hook_for(&events))
        .cloned()
        .collect()
}
