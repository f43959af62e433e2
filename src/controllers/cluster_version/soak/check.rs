//! What a soak's check asks Prometheus, and what the answer means.

use jiff::Timestamp;
use promql_parser::parser::{
    self, Expr,
    token::{T_COUNT, T_LAND},
    value::ValueType,
};
use serde_json::Value;

use crate::{
    api::{
        cluster_version::{Soak, SoakCheck},
        field_error::FieldErrors,
    },
    source::prometheus::truth,
    util::{
        json::Json,
        text::{elide, printable, some_of},
    },
};

/// The parser recurses once for each of these.
const MOST_OPERATORS: usize = 200;

#[derive(Clone)]
pub struct Check {
    name: String,
    pub query: String,
}

pub fn parse_all(soak: &Soak) -> Result<Vec<Check>, FieldErrors> {
    let (mut checks, mut errors) = (Vec::new(), FieldErrors::default());
    for (index, SoakCheck { name, promql }) in soak.checks.iter().enumerate() {
        match query(promql) {
            Ok(query) => checks.push(Check { name: name.clone(), query }),
            Err(why) => errors.add(&format!("spec.soak.checks[{index}].promql"), why),
        }
    }
    if errors.is_empty() { Ok(checks) } else { Err(errors) }
}

/// A plain comparison drops the series that fail it and gives the others' values, so it is asked with `bool`.
fn query(promql: &str) -> Result<String, String> {
    let words = promql.split(|c: char| !c.is_ascii_alphabetic());
    let named = words
        .filter(|word| ["and", "or", "unless", "atan"].iter().any(|name| word.eq_ignore_ascii_case(name)));
    if promql.matches(['(', '[', '+', '-', '*', '/', '%', '^', '=', '<', '>']).count() + named.count()
        > MOST_OPERATORS
    {
        return Err(format!("has more than {MOST_OPERATORS} operators and brackets"));
    }
    let mut parsed = parse(promql)?;
    if !matches!(parsed.value_type(), ValueType::Vector | ValueType::Scalar) {
        return Err("must give an instant vector or a scalar".into());
    }
    let mut outermost = &mut parsed;
    while let Expr::Paren(inner) = outermost {
        outermost = &mut inner.expr;
    }
    let is_chain = matches!(outermost, Expr::Binary(outer) if outer.op.is_comparison_operator()
        && [&outer.lhs, &outer.rhs].into_iter().any(|side| filters(side, false)));
    match outermost {
        Expr::Binary(comparison) if is_filter(comparison) && !is_chain => {
            comparison.modifier.get_or_insert_default().return_bool = true;
            // The author's text is kept, so that nothing depends on how the parser would print it.
            let ends =
                promql.match_indices(['=', '<', '>']).filter_map(|(at, _)| promql.split_at_checked(at + 1));
            let mut candidates = ends.map(|(left, right)| format!("{left} bool {}", right.trim_start()));
            let found = candidates.find(|candidate| parse(candidate).is_ok_and(|other| other == parsed));
            found.ok_or("must have bool after its comparison".into())
        }
        _ if is_chain || filters(outermost, true) => {
            Err("has an inner comparison, which hides the series that fail it; make that a check of its own, or write it with bool".into())
        }
        _ => Ok(promql.into()),
    }
}

/// The parser panics on a duration that is out of range, such as `offset 1e999`.
fn parse(promql: &str) -> Result<Expr, String> {
    let parsed =
        std::panic::catch_unwind(|| parser::parse(promql)).unwrap_or(Err("a number is out of range".into()));
    parsed.map_err(|why| format!("is not PromQL: {why}"))
}

fn is_filter(binary: &parser::BinaryExpr) -> bool {
    binary.op.is_comparison_operator() && !binary.return_bool()
}

/// Whether the samples are those that a comparison has let through. With `aggregated`, also their least, sum and
/// so on, but not their count.
fn filters(expression: &Expr, aggregated: bool) -> bool {
    match expression {
        Expr::Paren(inner) => filters(&inner.expr, aggregated),
        Expr::Aggregate(all) => aggregated && all.op.id() != T_COUNT && filters(&all.expr, aggregated),
        Expr::Binary(binary) if binary.op.is_set_operator() => {
            filters(&binary.lhs, aggregated)
                || (aggregated && binary.op.id() == T_LAND && filters(&binary.rhs, aggregated))
        }
        Expr::Binary(binary) => is_filter(binary),
        _ => false,
    }
}

impl Check {
    /// An error says that it is false. Otherwise, why it cannot be evaluated, if it cannot.
    pub fn judge(
        &self,
        answer: Result<Value, String>,
        time: Option<Timestamp>,
    ) -> Result<Option<String>, String> {
        let said = |what: String| elide(&printable(&format!("check {} {what}", self.name)), 600);
        let unknown = |why: &str| Ok(Some(said(format!("cannot be evaluated: {why}"))));
        let data = match answer {
            Ok(data) => data,
            Err(why) => return unknown(&why),
        };
        let samples: Vec<(&Value, Option<bool>)> = match data["resultType"].text() {
            "scalar" => vec![(&Value::Null, truth(&data["result"]))],
            _ => data["result"]
                .items()
                .iter()
                .map(|sample| (&sample["metric"], truth(&sample["value"])))
                .collect(),
        };
        let failed: Vec<_> = samples.iter().filter(|(_, holds)| *holds == Some(false)).collect();
        if !failed.is_empty() {
            let series = failed
                .iter()
                .filter_map(|(labels, _)| labels.as_object().filter(|labels| !labels.is_empty()));
            let series = some_of(series.map(|labels| Value::from(labels.clone())), 2, " and ");
            let series = if series.is_empty() { series } else { format!(" for {series}") };
            Err(said(time.map_or(format!("is false{series}"), |time| format!("was false at {time}{series}"))))
        } else if samples.is_empty() {
            unknown("it gives no sample")
        } else if samples.iter().any(|(_, holds)| holds.is_none()) {
            unknown("it gives a value other than 0 or 1")
        } else {
            Ok(None)
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_comparison_is_asked_with_bool_and_a_bad_query_is_refused() {
        for (promql, expected) in [
            ("up == 1", Ok("up == bool 1")),
            ("(sum by (job) (rate(errors[5m])) < 0.1)", Ok("(sum by (job) (rate(errors[5m])) < bool 0.1)")),
            ("a > on(job) b", Ok("a > bool on(job) b")),
            (r#"a{b=~"x\\.<"}<=1"#, Ok(r#"a{b=~"x\\.<"}<= bool 1"#)),
            ("a offset 1e999 != 1", Err("is not PromQL")),
            ("up==bool 1 # as it is", Ok("up==bool 1 # as it is")),
            ("min(up) or vector(0)", Ok("min(up) or vector(0)")),
            ("(count(up == 0) or vector(0)) == 0", Ok("(count(up == 0) or vector(0)) == bool 0")),
            ("a / (b > 0) < 1", Ok("a / (b > 0) < bool 1")),
            ("absent(up == 0)", Ok("absent(up == 0)")),
            ("a < 1 and b < 2", Err("has an inner comparison")),
            ("min(ok == 1)", Err("has an inner comparison")),
            ("0.9 < ratio < 1.1", Err("has an inner comparison")),
            ("rate(errors[5m]", Err("is not PromQL")),
            ("rate(errors)", Err("is not PromQL")),
            ("errors[5m]", Err("must give an instant vector")),
            (&format!("{}a{} < 1", "(".repeat(199), ")".repeat(199)), Ok("(((")),
            (&format!("{}a < 1", "a or ".repeat(199)), Ok("a or a")),
            (&format!("{}a < 1", "-".repeat(4000)), Err("has more than 200")),
        ] {
            let found = query(promql);
            let (Ok(text) | Err(text), Ok(start) | Err(start)) = (&found, expected);
            assert!(found.is_ok() == expected.is_ok() && text.starts_with(start), "{promql}: {found:?}");
        }
    }

    #[test]
    fn every_sample_must_be_one() {
        let check = Check { name: "c".into(), query: String::new() };
        let vector = |values: &[&str]| {
            let sample = |value| json!({"metric": {"pod": value}, "value": [0, value]});
            Ok(json!({"resultType": "vector", "result": values.iter().map(sample).collect::<Value>()}))
        };
        for (answer, expected) in [
            (vector(&["1", "1"]), Ok(None)),
            (Ok(json!({"resultType": "scalar", "result": [0, "1"]})), Ok(None)),
            (Ok(json!({"resultType": "scalar", "result": [0, "0"]})), Err("check c is false")),
            (vector(&["1", "NaN", "0"]), Err(r#"check c is false for {"pod":"0"}"#)),
            (vector(&[]), Ok(Some("check c cannot be evaluated: it gives no sample"))),
            (
                vector(&["1", "7"]),
                Ok(Some("check c cannot be evaluated: it gives a value other than 0 or 1")),
            ),
            (Err("down".into()), Ok(Some("check c cannot be evaluated: down"))),
        ] {
            assert_eq!(
                check.judge(answer, None),
                expected.map(|why| why.map(String::from)).map_err(String::from)
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_text_gets_an_answer_and_what_is_asked_needs_no_second_change(
            parts in prop::collection::vec(prop::sample::select(&[
                "a", "a", " < 1", " == ", "(", ")", "[5m]", "[1h:", "]", "{", "}", "{x=~\"é\\\\.\"}", "\"", "'", "\\", "é", " or ", "-", "1e999", "0x",
                " offset ", " @ ", "99999999999999y", "rate(", "sum by (x) (", ",", "#", "\n", " on(x) group_left ", "topk(",
            ][..]), 1..9)
        ) {
            if let Ok(asked) = query(&parts.concat()) {
                prop_assert_eq!(query(&asked), Ok(asked));
            }
        }
    }
}
