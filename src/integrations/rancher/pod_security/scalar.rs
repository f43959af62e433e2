//! Writes a string as go-yaml v2 does, to the byte.

use crate::manifest::is_plain_text;

/// A line is folded at its first space past this column.
const WIDTH: usize = 80;
/// Every string of the file stands at the same depth.
const INDENT: &str = "        ";

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Plain,
    SingleQuoted,
    DoubleQuoted,
    Literal,
}

/// The lines of a string that follows `lead`, which is an indented key or dash.
pub fn lines(lead: &str, text: &str) -> String {
    let text = fold_next_lines(text);
    match style(&text) {
        Style::Plain => flow(lead, &text, Style::Plain, ""),
        Style::SingleQuoted => flow(lead, &text, Style::SingleQuoted, "'"),
        Style::DoubleQuoted => flow(lead, &text, Style::DoubleQuoted, "\""),
        Style::Literal => literal(lead, &text),
    }
}

/// Upstream reads its JSON as YAML before it writes it, and so takes U+0085 for a line break to fold.
fn fold_next_lines(text: &str) -> String {
    let characters: Vec<char> = text.chars().collect();
    let is_blank = |c: &char| matches!(c, ' ' | '\u{85}');
    let fold = |run: &[char]| match run.iter().filter(|c| **c == '\u{85}').count() {
        0 => run.iter().collect(),
        1 => " ".to_owned(),
        breaks => "\n".repeat(breaks - 1),
    };
    characters.chunk_by(|left, right| is_blank(left) == is_blank(right)).map(fold).collect()
}

fn is_break(c: char) -> bool {
    matches!(c, '\n' | '\r' | '\u{2028}' | '\u{2029}')
}

fn is_printable(c: char) -> bool {
    matches!(c, '\n' | ' '..='~' | '\u{a0}'..='\u{fffd}') && c != '\u{feff}'
}

fn style(text: &str) -> Style {
    let pairs = || text.chars().zip(text.chars().skip(1));
    let needs_escapes = !text.chars().all(is_printable) || pairs().any(|(a, b)| a == ' ' && is_break(b));
    if text.contains('\n') {
        if needs_escapes || text.ends_with(' ') { Style::DoubleQuoted } else { Style::Literal }
    } else if needs_escapes || reads_as_other_type(text) || pairs().any(|(a, b)| is_break(a) && b == ' ') {
        Style::DoubleQuoted
    } else if reads_as_syntax(text) {
        Style::SingleQuoted
    } else {
        Style::Plain
    }
}

fn reads_as_syntax(text: &str) -> bool {
    text.starts_with(|c| " #,[]{}&*!|>'\"%@`".contains(c))
        || ["---", "...", "- ", "? "].iter().any(|start| text.starts_with(start))
        || ["-", "?"].contains(&text)
        || text.ends_with([' ', ':'])
        || text.contains(": ")
        || text.contains(" #")
        || text.contains(is_break)
}

fn reads_as_other_type(text: &str) -> bool {
    !is_plain_text(text) || is_sexagesimal(text) || is_timestamp(text)
}

/// The value of one or two digits.
fn small_number(text: &str) -> Option<i8> {
    text.parse().ok().filter(|_| text.len() <= 2 && is_digits(text))
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_digit())
}

/// YAML 1.1's base 60, such as `1:30.5`.
fn is_sexagesimal(text: &str) -> bool {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let Some((first, sixtieths)) = whole.split_once(':') else { return false };
    first.starts_with(|c: char| c.is_ascii_digit())
        && first.chars().chain(fraction.chars()).all(|c| c.is_ascii_digit() || c == '_')
        && sixtieths.split(':').all(|part| small_number(part).is_some_and(|number| number < 60))
}

/// A date: alone, with a space and a time, or with a `T`, a time and a zone.
fn is_timestamp(text: &str) -> bool {
    if let Some((date, rest)) = text.split_once(['T', 't']) {
        let (time, zone) = rest.split_at(rest.find(['Z', '+', '-']).unwrap_or(rest.len()));
        let offset = zone.strip_prefix(['+', '-']).filter(|offset| offset.len() == 5);
        is_date(date)
            && is_time(time)
            && (zone == "Z" || offset.is_some_and(|offset| fits(offset, &[24, 60])))
    } else if let Some((date, time)) = text.split_once(' ') {
        is_date(date) && is_time(time.trim_start_matches(' '))
    } else {
        is_date(text)
    }
}

fn is_date(text: &str) -> bool {
    let date = || {
        let (year, rest) = text.split_once('-').filter(|(year, _)| year.len() == 4 && is_digits(year))?;
        let (month, day) = rest.split_once('-')?;
        jiff::civil::Date::new(year.parse().ok()?, small_number(month)?, small_number(day)?).ok()
    };
    date().is_some()
}

fn is_time(text: &str) -> bool {
    let (clock, fraction) = text.split_once(['.', ',']).unwrap_or((text, "0"));
    fits(clock, &[23, 59, 59]) && is_digits(fraction)
}

/// Whether the text is as many numbers as there are limits, with colons between them.
fn fits(text: &str, limits: &[i8]) -> bool {
    let is_within = |(part, limit): (&str, &i8)| small_number(part).is_some_and(|number| number <= *limit);
    text.split(':').count() == limits.len() && text.split(':').zip(limits).all(is_within)
}

fn flow(lead: &str, text: &str, style: Style, quote: &str) -> String {
    let mut out = format!("{lead}{quote}");
    let (mut column, mut previous) = (out.len(), None);
    let mut characters = text.chars().peekable();
    while let Some(c) = characters.next() {
        let next = characters.peek().copied();
        let is_first_inner_space =
            c == ' ' && previous.is_some_and(|previous| previous != ' ') && next.is_some();
        let may_fold = is_first_inner_space && column > WIDTH;
        let piece = match (style, c) {
            (_, ' ') if may_fold && next != Some(' ') => format!("\n{INDENT}"),
            // The backslash keeps the next space from passing for indentation.
            (Style::DoubleQuoted, ' ') if may_fold => format!("\n{INDENT}\\"),
            (Style::DoubleQuoted, _) => escape(c),
            (_, _) if is_break(c) && next.is_some_and(|next| !is_break(next)) => format!("{c}{INDENT}"),
            (Style::SingleQuoted, '\'') => "''".into(),
            _ => c.into(),
        };
        column = piece.chars().fold(column, |column, c| if is_break(c) { 0 } else { column + 1 });
        out.push_str(&piece);
        previous = Some(c);
    }
    format!("{out}{quote}\n")
}

fn escape(c: char) -> String {
    const NAMED: &str = "\0\x07\x08\t\n\x0b\x0c\r\x1b\"\\\u{2028}\u{2029}";
    const NAMES: &str = "0abtnvfre\"\\LP";
    match (NAMED.chars().zip(NAMES.chars()).find(|(named, _)| *named == c), u32::from(c)) {
        (Some((_, name)), _) => format!("\\{name}"),
        _ if is_printable(c) => c.into(),
        (_, code @ ..=0xff) => format!("\\x{code:02X}"),
        (_, code @ ..=0xffff) => format!("\\u{code:04X}"),
        (_, code) => format!("\\U{code:08X}"),
    }
}

fn literal(lead: &str, text: &str) -> String {
    let indentation = if text.starts_with(|c| c == ' ' || is_break(c)) { "2" } else { "" };
    let (chomping, end) = match text.strip_suffix(is_break) {
        None => ("-", "\n"),
        Some(rest) if rest.is_empty() || rest.ends_with(is_break) => ("+", ""),
        Some(_) => ("", ""),
    };
    let indented = |line| [if str::starts_with(line, is_break) { "" } else { INDENT }, line];
    let body: String = text.split_inclusive(is_break).flat_map(indented).collect();
    format!("{lead}|{indentation}{chomping}\n{body}{end}")
}
