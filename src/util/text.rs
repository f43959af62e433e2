//! Makes text from manifests and servers safe and short enough to show.

/// Escapes control characters, so that a name or message cannot forge a line or drive a terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Cuts the middle out of text longer than `limit` bytes: servers put the verdict at the end.
pub fn elide(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let half = limit.saturating_sub(3) / 2;
    let (head, _) = text.split_at(text.floor_char_boundary(half));
    let (_, tail) = text.split_at(text.ceil_char_boundary(text.len() - half));
    format!("{head}...{tail}")
}

/// Joins the first `most` items and counts the rest.
pub fn some_of<T: ToString>(items: impl IntoIterator<Item = T>, most: usize, separator: &str) -> String {
    let mut items = items.into_iter();
    let mut shown: Vec<String> = items.by_ref().take(most).map(|item| item.to_string()).collect();
    let rest = items.count();
    if rest > 0 {
        shown.push(format!("and {rest} more"));
    }
    shown.join(separator)
}

/// The innermost error, which is the one that says what happened.
pub fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error).to_string()
}

/// The known word that is spelt most like this one.
pub fn nearest<'a>(word: &str, known: &[&'a str]) -> &'a str {
    let word = elide(word.trim(), 100).to_lowercase();
    let likeness = |known: &str| strsim::jaro_winkler(&word, &known.to_lowercase());
    known.iter().copied().max_by(|left, right| likeness(left).total_cmp(&likeness(right))).unwrap_or_default()
}

/// `1 object`, `2 objects`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(printable("a\n\u{1b}[2Jé"), "a\\n\\u{1b}[2Jé");
    }

    #[test]
    fn lists_are_bounded() {
        assert_eq!(some_of(1..=5, 2, ", "), "1, 2, and 3 more");
        assert_eq!(some_of(1..=2, 2, ", "), "1, 2");
    }

    proptest::proptest! {
        #[test]
        fn eliding_keeps_to_the_limit(text in ".{0,80}", limit in 3usize..60) {
            assert!(elide(&text, limit).len() <= limit);
        }
    }
}
