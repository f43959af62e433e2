//! Which stage a file belongs to.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Stages run in this type's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    Level(u64),
    Last,
}

impl Stage {
    /// The level of a file named `0000_<level>_...`, else of a top-level entry named `<level>-...`.
    pub fn of(path: &str) -> Result<Self, String> {
        let name = path.rsplit('/').next().unwrap_or(path);
        let top = path.split('/').next().unwrap_or(path);
        let run_level = name.strip_prefix("0000_").and_then(|rest| digits_before(rest, '_'));
        match run_level.or_else(|| digits_before(top, '-')) {
            Some(digits) => {
                digits.parse().map(Self::Level).map_err(|_| format!("level {digits} is too large"))
            }
            None => Ok(Self::Last),
        }
    }
}

fn digits_before(text: &str, separator: char) -> Option<&str> {
    let (digits, _) = text.split_once(separator)?;
    (!digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())).then_some(digits)
}

impl fmt::Display for Stage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Level(level) => level.fmt(formatter),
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
        ] {
            assert_eq!(Stage::of(path), Ok(stage), "{path}");
        }
        assert_eq!(
            Stage::of("99999999999999999999-a.yaml").unwrap_err(),
            "level 99999999999999999999 is too large"
        );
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
