//! Which stage a file belongs to.

use std::{cmp::Ordering, fmt};

use serde::{Deserialize, Serialize};

/// Stages run in this type's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    /// A numbered step just before a level, for hooks.
    Pre(u64, u16),
    Level(u64),
    Post(u64, u16),
    Last,
}

impl Stage {
    /// The level of a file named `0000_<level>_...`, else the stage of a top-level entry named `<stage>-...`.
    pub fn of(path: &str) -> Result<Self, String> {
        let name = path.rsplit('/').next().unwrap_or(path);
        let run_level = name.strip_prefix("0000_").and_then(|rest| rest.split_once('_'));
        if let Some((digits, _)) = run_level.filter(|(digits, _)| is_number(digits)) {
            return number(digits).map(Self::Level);
        }
        let prefix = top_entry(path).split_once('-').map_or("", |(prefix, _)| prefix);
        let step =
            |word: &str| prefix.split_once(word).filter(|(level, step)| is_number(level) && is_number(step));
        Ok(match (step(".pre"), step(".post")) {
            (Some((level, step)), _) => Self::Pre(number(level)?, number(step)?),
            (_, Some((level, step))) => Self::Post(number(level)?, number(step)?),
            _ if is_number(prefix) => Self::Level(number(prefix)?),
            _ => Self::Last,
        })
    }

    fn rank(self) -> (bool, u64, u8, u16) {
        match self {
            Self::Pre(level, step) => (false, level, 0, step),
            Self::Level(level) => (false, level, 1, 0),
            Self::Post(level, step) => (false, level, 2, step),
            Self::Last => (true, 0, 0, 0),
        }
    }
}

/// What a file's top-level entry is called after its stage: `dns` for `20-dns/a.yaml` and `20.pre1-dns.yaml`.
pub fn component(path: &str) -> &str {
    let top = top_entry(path);
    let name = top.split_once('-').map_or(top, |(_, name)| name);
    name.rsplit_once('.').filter(|_| top == path).map_or(name, |(stem, _)| stem)
}

fn top_entry(path: &str) -> &str {
    path.split('/').next().unwrap_or(path)
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn number<T: std::str::FromStr>(digits: &str) -> Result<T, String> {
    digits.parse().map_err(|_| format!("level {digits} is too large"))
}

impl Ord for Stage {
    fn cmp(&self, other: &Self) -> Ordering {
        self.rank().cmp(&other.rank())
    }
}

impl PartialOrd for Stage {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pre(level, step) => formatter.pad(&format!("{level}.pre{step}")),
            Self::Level(level) => level.fmt(formatter),
            Self::Post(level, step) => formatter.pad(&format!("{level}.post{step}")),
            Self::Last => formatter.pad("last"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn levels_come_from_the_file_name_or_the_top_entry() {
        for (path, stage) in [
            ("0000_20_a_file.yaml", Stage::Level(20)),
            ("release-manifests/0000_05_x.yaml", Stage::Level(5)),
            ("10-network/deep/calico.yaml", Stage::Level(10)),
            ("10-network/0000_30_x_y.yaml", Stage::Level(30)),
            ("007-a.yaml", Stage::Level(7)),
            ("setup/10-a.yaml", Stage::Last),
            ("0alertmanager-crd.yaml", Stage::Last),
            ("0000_x_y.yaml", Stage::Last),
            ("-a.yaml", Stage::Last),
            ("20.pre2-dns.yaml", Stage::Pre(20, 2)),
            ("20.post1-dns/job.yaml", Stage::Post(20, 1)),
            ("20.pre-dns.yaml", Stage::Last),
        ] {
            assert_eq!(Stage::of(path), Ok(stage), "{path}");
        }
        assert_eq!(
            Stage::of("99999999999999999999-a.yaml").unwrap_err(),
            "level 99999999999999999999 is too large"
        );
    }

    #[test]
    fn steps_surround_their_level_and_share_its_component() {
        let paths = [
            "19.post9-a-b.yaml",
            "20.pre2-a-b.json",
            "20.pre10-a-b/x.yaml",
            "20-a-b.yaml",
            "20.post1-a-b.yml",
        ];
        assert!(paths.map(|path| Stage::of(path).unwrap()).is_sorted());
        assert_eq!(paths.map(component), ["a-b"; 5]);
    }

    proptest::proptest! {
        #[test]
        fn stages_sort_by_number_whatever_the_spelling(a: u32, b: u32, width in 1usize..12) {
            let first = Stage::of(&format!("0000_{a:0width$}_x_y.yaml")).unwrap();
            let second = Stage::of(&format!("{b}-x/y.yaml")).unwrap();
            assert_eq!(first.cmp(&second), a.cmp(&b));
            assert!(first < Stage::of("0.yaml").unwrap());
        }
    }
}
