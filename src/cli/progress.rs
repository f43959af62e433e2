//! Shows a rollout: redrawn bars on a terminal, and a line for each piece of news elsewhere.

use std::{
    collections::HashMap,
    io::{IsTerminal, Write},
};

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::{
    api::cluster_version::{ClusterVersionStatus, ConditionType, SOAKING},
    util::text::printable,
};

pub struct ProgressBars {
    /// `None` where bars cannot be drawn.
    screen: Option<MultiProgress>,
    bars: Vec<ProgressBar>,
    /// The last line about each stage.
    said: HashMap<String, String>,
}

impl ProgressBars {
    pub fn new() -> Self {
        let target = ProgressDrawTarget::stdout();
        let can_draw = std::io::stdout().is_terminal() && !target.is_hidden();
        Self {
            screen: can_draw.then(|| MultiProgress::with_draw_target(target)),
            bars: Vec::new(),
            said: HashMap::new(),
        }
    }

    pub fn show(&mut self, status: &ClusterVersionStatus) -> anyhow::Result<()> {
        let blocker = status.blockers.iter().find(|blocker| blocker.reason != "Applying");
        let mut blocker =
            blocker.map(|blocker| printable(&format!("{}: {}", blocker.object, blocker.message)));
        for (index, stage) in status.stages.iter().enumerate() {
            let (name, ready, total) =
                (printable(&stage.name), stage.ready.unsigned_abs(), stage.total.unsigned_abs());
            let state = match (stage.started, ready == total) {
                (false, _) => "not started".into(),
                (true, true) => "healthy".into(),
                (true, false) => {
                    blocker.take().map_or("applying".into(), |blocker| format!("waiting for {blocker}"))
                }
            };
            if let Some(screen) = &self.screen {
                if index == self.bars.len() {
                    let style = ProgressStyle::with_template(
                        "{prefix:10} {bar:24.green} {pos:>4}/{len:4} {wide_msg}",
                    )?;
                    self.bars.push(
                        screen.add(
                            ProgressBar::new(total).with_style(style).with_prefix(format!("Stage {name}")),
                        ),
                    );
                }
                self.bars[index].set_position(ready);
                self.bars[index].set_message(state);
                self.bars[index].force_draw();
            } else if stage.started {
                let line = format!("Stage {name}: {ready}/{total} ready, {state}");
                if self.said.insert(name, line.clone()).as_ref() != Some(&line) {
                    writeln!(std::io::stdout(), "{line}")?;
                }
            }
        }
        let soaking = status.condition(ConditionType::Progressing).filter(|found| found.reason == SOAKING);
        if let Some(line) = soaking.map(|found| printable(&found.message))
            && self.said.insert(SOAKING.into(), line.clone()).as_ref() != Some(&line)
        {
            let print = || writeln!(std::io::stdout(), "{line}");
            self.screen.as_ref().map_or_else(print, |screen| screen.suspend(print))?;
        }
        Ok(())
    }
}

/// Leaves the bars on the screen as they last were.
impl Drop for ProgressBars {
    fn drop(&mut self) {
        self.bars.iter().for_each(ProgressBar::abandon);
        if !self.bars.is_empty() {
            let _ = writeln!(std::io::stdout());
        }
    }
}
