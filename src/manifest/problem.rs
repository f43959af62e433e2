//! What is wrong with a release, and where.

use std::fmt;

use crate::util::text::{elide, printable, some_of};

/// One fault, shown as `file:line: message`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    file: String,
    line: Option<usize>,
    message: String,
}

impl Problem {
    pub fn at(file: &str, line: usize, message: impl Into<String>) -> Self {
        Self { line: Some(line), ..Self::in_file(file, message) }
    }

    pub fn in_file(file: &str, message: impl Into<String>) -> Self {
        Self { file: file.to_owned(), line: None, message: elide(&message.into(), 1000) }
    }

    pub fn advising_if(mut self, start: &str, advice: &str) -> Self {
        if self.message.starts_with(start) {
            self.message = format!("{}; {advice}", self.message);
        }
        self
    }

    /// Without their places.
    pub fn messages(problems: &[Self]) -> String {
        some_of(problems.iter().map(|problem| &problem.message), 5, "; ")
    }

    pub fn general(message: impl Into<String>) -> Self {
        Self::in_file("", message)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (file, message) = (printable(&self.file), printable(&self.message));
        match self.line {
            Some(line) => write!(formatter, "{file}:{line}: {message}"),
            None if file.is_empty() => write!(formatter, "{message}"),
            None => write!(formatter, "{file}: {message}"),
        }
    }
}

/// At least one problem, in file order.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{}", some_of(&self.0, 30, "; "))]
pub struct Problems(Vec<Problem>);

impl Problems {
    pub fn check(mut problems: Vec<Problem>) -> Result<(), Self> {
        problems.sort();
        if problems.is_empty() { Ok(()) } else { Err(Self(problems)) }
    }

    pub fn without_lines(self) -> Self {
        Self(self.0.into_iter().map(|problem| Problem { line: None, ..problem }).collect())
    }

    pub fn all(&self) -> &[Problem] {
        &self.0
    }
}

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}
