//! The Go template actions that files in CVO's `manifests/` folder use.

use std::collections::BTreeMap;

use crate::manifest::{Inputs, limits, problem::Problem, selection};

pub fn render(
    path: &str,
    text: &str,
    inputs: &Inputs,
    images: &BTreeMap<String, String>,
) -> Result<String, Problem> {
    let mut rendered = String::with_capacity(text.len());
    for (index, mut rest) in text.split_inclusive('\n').enumerate() {
        let problem = |message: String| Problem::at(path, index + 1, message);
        while let Some((before, after)) = rest.split_once("{{") {
            let (action, after) = after.split_once("}}").ok_or_else(|| problem("unclosed `{{`".into()))?;
            rendered.push_str(before);
            rendered.push_str(evaluate(action.trim(), inputs, images).map_err(problem)?);
            if rendered.len() > text.len() + limits::OBJECT_BYTES {
                return Err(problem(format!(
                    "the template grows by more than {} KiB",
                    limits::OBJECT_BYTES >> 10
                )));
            }
            rest = after;
        }
        rendered.push_str(rest);
    }
    Ok(rendered)
}

fn evaluate<'a>(
    action: &'a str,
    inputs: &'a Inputs,
    images: &'a BTreeMap<String, String>,
) -> Result<&'a str, String> {
    let quoted = |text: &'a str| {
        let inside =
            |quote: char| text.strip_prefix(quote)?.strip_suffix(quote).filter(|t| !t.contains(quote));
        inside('`').or_else(|| inside('"').filter(|text| !text.contains('\\')))
    };
    let indexed = action.strip_prefix("index .Images ").and_then(|tag| quoted(tag.trim()));
    if let Some(tag) = indexed.or_else(|| action.strip_prefix(".Images.")) {
        let image = images.get(tag).map(String::as_str);
        return image.ok_or_else(|| format!("image-references has no tag {tag:?}"));
    }
    match action {
        ".ClusterProfile" => Ok(selection::profile(inputs.spec)),
        ".ReleaseImage" => inputs.image.ok_or("a release read from a folder has no .ReleaseImage".into()),
        _ => quoted(action).ok_or_else(|| format!("unknown template action {{{{{action}}}}}")),
    }
}
