//! `healthChecks`: CEL expressions over a live object, in the shape of Flux's `healthCheckExprs`.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use cel::{Context, Deadline, Env, ExecutionError, IdedExpr, RuntimeOptions, extensions};
use serde_json::Value;

use crate::{
    api::{
        cluster_version::HealthCheck,
        object_id::{GroupKind, split_api_version},
    },
    util::text::{elide, printable},
};

/// The CRD has the first two as well.
const CHECKS: usize = 100;
const SOURCE_BYTES: usize = 4096;
const DEPTH: u16 = 32;
/// The budget: loop steps for each expression, and time for all three.
const ITERATIONS: u64 = 10_000;
const TIME: Duration = Duration::from_millis(100);

static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut environment = Env::stdlib();
    environment.set_options(RuntimeOptions::default().with_max_iterations(ITERATIONS));
    // They fail only on a name that is declared twice, and a test calls a function of each.
    let _ = environment.add_extension(extensions::strings);
    let _ = environment.add_extension(extensions::sets);
    let _ = environment.add_extension(extensions::two_var_comprehensions);
    Arc::new(environment)
});

/// The first rule that matches a kind decides.
#[derive(Default)]
pub struct Rules(Vec<Rule>);

pub struct Rule {
    group: String,
    kind: Option<String>,
    /// The key, source and program of each, in the order that they are asked.
    expressions: Vec<(&'static str, String, IdedExpr)>,
}

/// An expression has no answer.
pub struct Fault {
    pub message: String,
    pub is_timeout: bool,
}

/// Says what is wrong with the first check that is, from `healthChecks` on.
pub fn validate(checks: &[HealthCheck]) -> Result<(), String> {
    if checks.len() > CHECKS {
        return Err(format!("healthChecks: has more than {CHECKS} entries"));
    }
    let compile = |(index, check): (usize, &HealthCheck)| {
        Rule::compile(check).map(drop).map_err(|why| format!("healthChecks[{index}].{why}"))
    };
    checks.iter().enumerate().try_for_each(compile)
}

impl Rules {
    /// Leaves out those that do not compile. Acceptance reports them.
    pub fn of<'a>(checks: impl IntoIterator<Item = &'a HealthCheck>) -> Self {
        Self(checks.into_iter().filter_map(|check| Rule::compile(check).ok()).collect())
    }

    pub fn find(&self, (group, kind): GroupKind) -> Option<&Rule> {
        self.0.iter().find(|rule| {
            rule.group == group && rule.kind.as_ref().is_none_or(|own| own.eq_ignore_ascii_case(kind))
        })
    }
}

impl Rule {
    fn compile(check: &HealthCheck) -> Result<Self, String> {
        let (group, version) = split_api_version(&check.api_version);
        // A bare group would be read as a version of the core group, and match nothing.
        if version.is_empty() || version.contains(['.', '/']) || (group.is_empty() && version != "v1") {
            return Err("apiVersion: must be `v1` or `group/version`".into());
        }
        let sources = [
            ("inProgress", check.in_progress.as_ref()),
            ("failed", check.failed.as_ref()),
            ("current", Some(&check.current)),
        ];
        let mut expressions = Vec::new();
        for (key, source) in sources.into_iter().filter_map(|(key, source)| Some((key, source?))) {
            let program = parse(source).map_err(|why| format!("{key}: {}", shown(&why)))?;
            expressions.push((key, shown(source), program));
        }
        Ok(Self {
            group: group.into(),
            kind: check.kind.clone().filter(|kind| !kind.is_empty()),
            expressions,
        })
    }

    pub fn current(&self) -> &str {
        self.expressions.last().map_or("", |(_, source, _)| source)
    }

    /// The key and source of the first expression that holds for the object.
    pub fn first_true(&self, object: &Value) -> Result<Option<(&'static str, &str)>, Fault> {
        let members = object.as_object().into_iter().flatten();
        let variables: Vec<_> = members.map(|(name, value)| (name, to_cel(value))).collect();
        let deadline = Deadline::after(TIME);
        let mut context = Context::with_env(ENVIRONMENT.clone());
        context.set_interrupt(&deadline);
        for (name, value) in variables {
            context.add_variable_from_value(name, value);
        }
        for (key, source, program) in &self.expressions {
            let (why, is_timeout) = match context.resolve(program) {
                Ok(cel::Value::Bool(true)) => return Ok(Some((key, source))),
                Ok(cel::Value::Bool(false)) => continue,
                Ok(_) => ("gives no boolean".into(), false),
                Err(ExecutionError::Interrupted) => (format!("takes more than {TIME:?}"), true),
                // The library's text may quote values.
                Err(_) if object["kind"] == "Secret" => ("has no answer yet".into(), false),
                Err(error) => (format!("has no answer yet: {}", shown(&error.to_string())), false),
            };
            return Err(Fault { message: format!("{key} {why}"), is_timeout });
        }
        Ok(None)
    }
}

fn parse(source: &str) -> Result<IdedExpr, String> {
    if source.len() > SOURCE_BYTES {
        return Err(format!("is longer than {SOURCE_BYTES} bytes"));
    }
    let program = ENVIRONMENT.parser().max_recursion_depth(DEPTH).parse(source).map_err(|errors| {
        let first = errors.errors.first();
        first.map(|error| format!("at {}:{}: {}", error.pos.0, error.pos.1, error.msg)).unwrap_or_default()
    })?;
    // Otherwise the gate would stay shut until the deadline.
    let is_unknown = |name: &&str| {
        name.starts_with(char::is_alphabetic)
            && [
                String::from(*name),
                format!("sets.{name}"),
                format!("optional.{name}"),
                format!("strings.{name}"),
            ]
            .iter()
            .all(|name| ENVIRONMENT.function(name).is_none())
    };
    let unknown = program.references().functions().into_iter().filter(is_unknown).min().map(String::from);
    unknown
        .map(|name| format!("there is no function {name}"))
        .or_else(|| fault_on_empty_object(&program))
        .map_or(Ok(program), Err)
}

/// The library checks no types, but an empty object shows the commonest mistakes.
fn fault_on_empty_object(program: &IdedExpr) -> Option<String> {
    let deadline = Deadline::after(TIME);
    let mut context = Context::with_env(ENVIRONMENT.clone());
    context.set_interrupt(&deadline);
    match context.resolve(program) {
        Ok(cel::Value::Bool(_)) => None,
        Ok(_) => Some("gives no boolean".into()),
        Err(ExecutionError::UndeclaredReference(name)) if matches!(name.as_str(), "self" | "object") => {
            Some(format!("there is no variable {name}; start at a top-level field, such as status"))
        }
        Err(_) => None,
    }
}

/// The library's own conversion makes whole numbers unsigned, and then `status.replicas - 1` is an error.
fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => {
            number.as_i64().map_or(number.as_f64().unwrap_or_default().into(), Into::into)
        }
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(map) => {
            map.iter().map(|(key, value)| (key.clone(), to_cel(value))).collect::<HashMap<_, _>>().into()
        }
    }
}

fn shown(text: &str) -> String {
    elide(&printable(&text.split_whitespace().collect::<Vec<_>>().join(" ")), 200)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn check(current: &str) -> HealthCheck {
        HealthCheck {
            api_version: "example.com/v1".into(),
            current: current.into(),
            ..HealthCheck::default()
        }
    }

    fn answer(current: &str, object: &Value) -> String {
        match Rule::compile(&check(current)).map(|rule| rule.first_true(object).map(|found| found.is_some()))
        {
            Ok(Ok(holds)) => holds.to_string(),
            Ok(Err(fault)) => fault.message,
            Err(why) => why,
        }
    }

    #[test]
    fn expressions_read_the_object_within_a_budget() {
        let conditions = json!([{"type": "Ready", "status": "True"}, {"type": "Issuing", "status": "False"}]);
        let status =
            json!({"replicas": 3, "phase": "Healthy", "conditions": conditions, "many": vec![0; 200]});
        let object = json!({"kind": "Widget", "spec": {"replicas": 3, "ratio": 0.5}, "status": status});
        for (source, expected) in [
            ("status.conditions.filter(e, e.type == 'Ready').all(e, e.status == 'True')", "true"),
            ("status.conditions.exists(e, e.type == 'Issuing' && e.status == 'True')", "false"),
            ("status.replicas - 1 == 2 && spec.ratio < 1.0 && size(status.conditions) == 2", "true"),
            ("status.phase.lowerAscii() in ['healthy'] && status.phase.matches('^H')", "true"),
            ("status.phase.startsWith('H') && status.phase.contains('l') && int('1') == 1", "true"),
            ("sets.contains([1, 2], [1]) && !has(status.error)", "true"),
            ("status.?error.orValue('') == ''", "true"),
            ("status.error == ''", "current has no answer yet: No such key: error"),
            ("status.phase", "current gives no boolean"),
            ("status.many.all(a, status.many.all(b, true))", "current has no answer yet: "),
            ("status.conditions.all(i, c, i < 2 && has(c.type))", "true"),
            ("'Ready'", "current: gives no boolean"),
            ("self.status.phase == 'Ready'", "current: there is no variable self"),
            ("status.phase ==", "current: at 1:"),
            ("", "current: at "),
            ("status.phase.beginsWith('H')", "current: there is no function beginsWith"),
            (&format!("{}1{}", "(".repeat(1000), ")".repeat(1000)), "current: at "),
            (&"1+".repeat(3000), "current: is longer than 4096 bytes"),
        ] {
            let found = answer(source, &object)
                .replace("current takes more than 100ms", "current has no answer yet: ");
            assert!(found.starts_with(expected), "{}: {found}", shown(source));
        }
    }

    #[test]
    fn an_error_never_quotes_a_secret() {
        let secret = json!({"kind": "Secret", "data": {"token": "aHVudGVyMg=="}});
        assert_eq!(answer("{'a': true}[data.token]", &secret), "current has no answer yet");
    }

    #[test]
    fn the_first_check_for_the_group_decides() {
        let widget = HealthCheck { kind: Some("Widget".into()), ..check("1 == 1") };
        let rules = Rules::of(&[check("("), widget, check("2 == 2")]);
        let found = |kind| rules.find(kind).map(|rule| rule.current());
        assert_eq!(found(("example.com", "WIDGET")), Some("1 == 1"));
        assert_eq!(found(("example.com", "Gadget")), Some("2 == 2"));
        assert_eq!(found(("", "Widget")), None);
        let bare_group = HealthCheck { api_version: "apps".into(), ..check("true") };
        assert!(
            validate(&[check("true"), bare_group]).unwrap_err().starts_with("healthChecks[1].apiVersion")
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_text_gets_an_answer_or_an_error(
            words in prop::collection::vec(prop::sample::select(&[
                "status", ".", ".?", "(", ")", "[", "]", "{", "}", ",", ":", "?", "'", "\"", "'é'", "\\", "-", "!", "1", "0", "1u",
                "9223372036854775807", "+", "/", "%", "==", "&&", " in ", "has(", ".all(x,", ".map(", "size(", "b'", "\n", "`",
            ][..]), 0..12)
        ) {
            let found = answer(&words.concat(), &json!({"status": {}}));
            prop_assert!(found.starts_with("current") || found.parse::<bool>().is_ok());
        }
    }
}
