//! `mainstay plan`.

use std::{io::Write, path::PathBuf, process::ExitCode, sync::Arc};

use kube::ResourceExt;

use super::{
    access::Access,
    diff_lines::{CHANGED, HEADING, REMOVED, write_change},
    output::{Output, print_json},
    spec_file::SpecFile,
    target,
    target::{Aim, Target},
};
use crate::{
    api::cluster_version::{ClusterVersionSpec, ReleaseRef, Update},
    apply::delete::operator::Operator,
    controllers::{
        cluster_version,
        cluster_version::plan::{Change, Plan, plan},
    },
    source::oci::credentials::Credentials,
    util::text::{counted, printable, some_of},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The ClusterVersion, if there are several or it does not exist yet
    name: Option<String>,
    #[command(flatten)]
    target: Target,
    /// A local release folder to move to
    #[arg(long, conflicts_with_all = ["to_image", "to_latest"])]
    dir: Option<PathBuf>,
    /// A file with the ClusterVersion, to preview its spec in place of the live one
    #[arg(short, long, conflicts_with = "name")]
    file: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
    /// Give one line for each object that changes, and no diffs
    #[arg(long)]
    summary: bool,
    /// Exit 3 in place of 0 if anything would change
    #[arg(long)]
    exit_code: bool,
    /// The operator's namespace
    #[arg(long, env = "MAINSTAY_NAMESPACE", default_value = "mainstay-system")]
    namespace: String,
    #[command(flatten)]
    releases: cluster_version::Settings,
    #[command(flatten)]
    access: Access,
}

pub async fn execute(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let spec_file = arguments.file.as_deref().map(SpecFile::read).transpose()?;
    let client = arguments.access.connect().await?;
    let all = target::list(&client).await?;
    if let Some(spec_file) = &spec_file {
        spec_file.validate(&client).await?;
    }
    let in_file = spec_file.as_ref().map(|spec_file| &spec_file.object);
    let name = match in_file.map(ResourceExt::name_any).or(arguments.name) {
        Some(name) => name,
        None => target::choose(&all, None)?.name_any(),
    };
    let live = all.iter().find(|object| object.name_any() == name);
    let mut spec =
        in_file.or(live).map(|object| object.spec.clone()).unwrap_or_else(ClusterVersionSpec::default);
    let force = arguments.target.force;
    let mut barred = None;
    match arguments.target.aim(live)? {
        Aim::At(update) => spec.desired_update = update,
        Aim::Barred(why) => barred = Some(why),
        _ if arguments.dir.is_some() => spec.desired_update = Update { force, ..Update::default() },
        _ if in_file.is_none() && live.is_none() => {
            anyhow::bail!("there is no ClusterVersion named {name:?}")
        }
        // The live spec's `force` may be used up.
        _ => {
            spec.desired_update.force = force
                || (spec.desired_update.force
                    && live.is_none_or(|live| live.spec.desired_update != spec.desired_update))
        }
    }
    let mut context =
        cluster_version::Context::new(arguments.releases, Operator::of_chart(arguments.namespace), client);
    context.credentials = Credentials::of_user();
    let mut plan = match barred {
        Some(why) => Plan { cluster_version: name.clone(), problems: vec![why], ..Plan::default() },
        None => plan(Arc::new(context), &all, &name, spec, arguments.dir, arguments.target.waive).await?,
    };
    plan.warnings.extend(live.is_none().then(|| format!("ClusterVersion {name} does not exist yet")));
    plan.warnings.extend(spec_file.iter().zip(live).flat_map(|(spec_file, live)| spec_file.omissions(live)));

    if arguments.summary {
        plan.stages.iter_mut().flat_map(|stage| &mut stage.changes).for_each(|change| change.diff = None);
    }

    if arguments.output.is_json() {
        print_json(&plan)?;
    } else {
        describe(&plan, &mut anstream::stdout().lock())?;
    }

    Ok(ExitCode::from(if !plan.problems.is_empty() {
        1
    } else if arguments.exit_code && plan.has_changes() {
        3
    } else {
        0
    }))
}

fn describe(plan: &Plan, out: &mut impl Write) -> std::io::Result<()> {
    let version = |release: &Option<ReleaseRef>| release.as_ref().map(|release| printable(&release.version));
    let (name, from) = (printable(&plan.cluster_version), version(&plan.from).unwrap_or("nothing".into()));
    if let Some(to) = version(&plan.to) {
        writeln!(out, "{HEADING}ClusterVersion {name}: {from} -> {to}{HEADING:#}")?;
    }
    if let Some(image) = plan.to.as_ref().and_then(|release| release.image.as_ref()) {
        writeln!(
            out,
            "Image {image}, {}",
            if plan.verified { "signature verified" } else { "signature not checked" }
        )?;
    }
    for stage in &plan.stages {
        writeln!(out, "\n{HEADING}Stage {}{HEADING:#} ({} unchanged)", stage.name, stage.unchanged)?;
        let (labelled, others): (Vec<&Change>, Vec<&Change>) =
            stage.changes.iter().partition(|change| change.only_label);
        others.into_iter().try_for_each(|change| describe_change(change, out))?;
        if !labelled.is_empty() {
            let names = some_of(labelled.iter().map(|change| &change.object.object), 2, ", ");
            write_change(out, "adopted", format_args!("{names} (only mainstay's label is added)"), None)?;
        }
    }
    if !plan.pruned.is_empty() {
        writeln!(out, "\n{HEADING}Once all is healthy{HEADING:#}")?;
        plan.pruned.iter().try_for_each(|named| write_change(out, "pruned", &named.object, None))?;
    }
    if !plan.kept.is_empty() || !plan.skipped.is_empty() {
        writeln!(out, "\n{HEADING}Left alone{HEADING:#}")?;
        plan.kept.iter().try_for_each(|kept| {
            writeln!(out, "  kept     {}: {}", kept.object.object, printable(&kept.reason))
        })?;
        plan.skipped.iter().try_for_each(|skipped| writeln!(out, "  skipped  {skipped}"))?;
    }
    if !plan.shut_gates.is_empty() {
        writeln!(out, "\n{HEADING}Not healthy now{HEADING:#}")?;
        plan.shut_gates.iter().try_for_each(|gate| {
            let word = if gate.awaited { "awaited" } else { "ignored" };
            writeln!(
                out,
                "  {CHANGED}{word}{CHANGED:#}  {}",
                printable(&format!("{}: {}", gate.object, gate.message))
            )
        })?;
    }
    if plan.to.is_some() {
        writeln!(out, "\n{}", summary(plan))?;
    }
    plan.warnings
        .iter()
        .try_for_each(|warning| writeln!(out, "{CHANGED}warning:{CHANGED:#} {}", printable(warning)))?;
    plan.problems
        .iter()
        .try_for_each(|problem| writeln!(out, "{REMOVED}problem:{REMOVED:#} {}", printable(problem)))?;
    if !plan.problems.is_empty() {
        writeln!(out, "{HEADING}Refused: {}{HEADING:#}", counted(plan.problems.len(), "problem"))?;
    }
    Ok(())
}

fn describe_change(change: &Change, out: &mut impl Write) -> std::io::Result<()> {
    let restart = if change.restarts { ", and its pods restart" } else { "" };
    let unchecked =
        change.unchecked.as_ref().map(|why| format!(" (cannot be checked yet: {why})")).unwrap_or_default();
    write_change(
        out,
        change.outcome,
        format_args!("{}{restart}{unchecked}", change.object.object),
        change.diff.as_deref(),
    )
}

fn summary(plan: &Plan) -> String {
    let count = |test: &dyn Fn(&Change) -> bool| plan.changes().filter(|change| test(change)).count();
    let outcomes = ["created", "adopted", "changed", "replaced", "deleted", "refused"]
        .map(|word| (count(&|change| change.outcome == word), word));
    let rest = [
        (plan.pruned.len(), "pruned"),
        (plan.kept.len(), "kept"),
        (count(&|change| change.restarts), "restarted"),
        (count(&|change| change.unchecked.is_some()), "not checked"),
    ];
    let parts: Vec<String> = outcomes
        .iter()
        .chain(&rest)
        .filter(|(count, _)| *count > 0)
        .map(|(count, word)| format!("{count} {word}"))
        .collect();
    let nothing = (!plan.has_changes()).then(|| "no changes".into());
    format!("Plan: {}", nothing.into_iter().chain(parts).collect::<Vec<_>>().join(", "))
}
