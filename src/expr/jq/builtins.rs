//! The functions written in Rust: ours, and those of jq that jaq lacks or does not bound.

use std::cell::Cell;
use std::rc::Rc;

use base64::Engine;
use base64::engine::{GeneralPurpose, general_purpose::NO_PAD};
use jaq_core::box_iter::{box_once, then};
use jaq_core::native::{Filter, bome, unary, v};
use jaq_core::ops::Cmp;
use jaq_core::{Bind, Cv, Exn, RunPtr, ValT};
use jaq_json::Val;
use sha2::Digest;

use super::budget::{self, VALUE_COST};
use super::operators::compare;
use super::patterns::Pattern;
use super::value::{Data, Error, Fallible, Output, Outputs, Value, spend};
use super::{dates, network, paths};
use crate::capsule::json;
use crate::expr::text_functions::TextFunction;

/// Separates the names that `_joined` is given.
pub const NAME_SEPARATOR: &str = "\0";

/// The two kinds of parameter: `$name` and `name`.
const VALUE: Bind = Bind::Var(());
const FILTER: Bind = Bind::Fun(());

pub fn all() -> Vec<Filter<RunPtr<Data>>> {
    vec![
        // A recursive function calls `_descend` first, which halts the evaluation once its budget
        // of work or stack is spent. An error would not do, because `try` could catch it and
        // recurse again.
        ("_descend", v(0), |_| {
            box_once(budget::descend().then(|| true.into()).ok_or(Exn::halt(0)))
        }),
        ("_joined", v(1), |cv| {
            unary(cv, |value, names| Ok(joined(&value, names.text()?)))
        }),
        ("==", v(2), |cv| comparison(cv, Cmp::Eq)),
        ("!=", v(2), |cv| comparison(cv, Cmp::Ne)),
        ("<", v(2), |cv| comparison(cv, Cmp::Lt)),
        ("<=", v(2), |cv| comparison(cv, Cmp::Le)),
        (">", v(2), |cv| comparison(cv, Cmp::Gt)),
        (">=", v(2), |cv| comparison(cv, Cmp::Ge)),
        ("null", v(0), |_| bome(Ok(Value::default()))),
        ("nan", v(0), |_| bome(Ok(f64::NAN.into()))),
        ("infinite", v(0), |_| bome(Ok(f64::INFINITY.into()))),
        ("isnan", v(0), |cv| {
            bome(Ok(cv.1.number().is_some_and(f64::is_nan).into()))
        }),
        ("type", v(0), |cv| bome(Ok(Value::string(cv.1.type_name())))),
        ("length", v(0), |cv| bome(length(cv.1))),
        ("has", v(1), |cv| unary(cv, has)),
        ("contains", v(1), |cv| {
            unary(cv, |whole, part| {
                // To jq, `true` and `false` are of two kinds.
                if whole.type_name() == part.type_name() && whole.as_bool() == part.as_bool() {
                    contains(&whole.val, &part.val).map(Value::from)
                } else {
                    Err(Error::typ(part, whole.type_name()))
                }
            })
        }),
        ("indices", v(1), |cv| unary(cv, indices)),
        ("add", v(0), |cv| {
            bome(
                cv.1.values()
                    .try_fold(Value::default(), |sum, next| sum + next?),
            )
        }),
        ("join", v(1), |cv| unary(cv, join)),
        ("delpaths", v(1), |mut cv| {
            box_once(paths::delete_all(cv.1, cv.0.pop_var()))
        }),
        ("_replace", [VALUE, FILTER].into(), |cv| {
            box_once(paths::replace_all(cv))
        }),
        ("_update", [VALUE, FILTER].into(), |cv| {
            box_once(paths::update_all(cv))
        }),
        ("_last", [FILTER].into(), |cv| box_once(last_or_null(cv))),
        ("_foreach", [VALUE, FILTER, FILTER].into(), foreach),
        ("gmtime", v(0), |cv| bome(dates::gmtime(&cv.1))),
        ("mktime", v(0), |cv| {
            bome(dates::mktime(cv.1).map(|seconds| (seconds as isize).into()))
        }),
        ("strftime", v(1), |cv| unary(cv, dates::strftime)),
        ("strptime", v(1), |cv| unary(cv, dates::strptime)),
        ("tostring", v(0), |cv| bome(cv.1.into_text())),
        ("@text", v(0), |cv| bome(cv.1.into_text())),
        ("range", v(3), range),
        ("tojson", v(0), |cv| bome(cv.1.to_json().map(Value::string))),
        ("fromjson", v(0), |cv| bome(from_json(&cv.1))),
        ("tonumber", v(0), |cv| bome(to_number(cv.1))),
        ("decode_base64", v(0), |cv| bome(decode_base64(&cv.1))),
        ("_decode_uri", v(0), |cv| bome(decode_uri(&cv.1))),
        ("_test", v(2), |cv| with_pattern(cv, Pattern::test)),
        ("_matches", v(2), |cv| with_pattern(cv, Pattern::matches)),
        ("_split", v(2), |cv| with_pattern(cv, Pattern::split)),
        ("_substitute", [VALUE, FILTER, VALUE].into(), |cv| {
            box_once(substitute(cv))
        }),
        ("lower", v(0), |cv| apply(cv, TextFunction::Lower)),
        ("trim", v(0), |cv| apply(cv, TextFunction::Trim)),
        ("base64", v(0), |cv| apply(cv, TextFunction::Base64)),
        ("base64url", v(0), |cv| apply(cv, TextFunction::Base64Url)),
        ("md5", v(0), hash::<md5::Md5>),
        ("sha1", v(0), hash::<sha1::Sha1>),
        ("sha256", v(0), hash::<sha2::Sha256>),
        ("ips", v(0), |cv| {
            of_text(cv, |text| {
                network::addresses(text).map(Value::string).collect()
            })
        }),
        ("host", v(0), |cv| {
            of_text(cv, |text| {
                network::host(text).map(Value::from).unwrap_or_default()
            })
        }),
    ]
}

/// Applies `function` to the input's text. `null` is passed through, so that a missing value does
/// not become, say, the hash of the word `null`.
fn of_text(cv: Cv<Data>, function: impl Fn(&str) -> Value) -> Outputs {
    bome(if cv.1.is_null() {
        Ok(cv.1)
    } else {
        cv.1.into_text().and_then(|text| text.text().map(function))
    })
}

fn apply(cv: Cv<Data>, function: TextFunction) -> Outputs {
    of_text(cv, |text| function.apply(text).into())
}

fn hash<Hasher: Digest>(cv: Cv<Data>) -> Outputs {
    of_text(cv, |text| hex::encode(Hasher::digest(text)).into())
}

fn comparison(mut cv: Cv<Data>, operator: Cmp) -> Outputs {
    let right = cv.0.pop_var();
    bome(Ok(compare(cv.0.pop_var(), operator, right).into()))
}

fn with_pattern(mut cv: Cv<Data>, function: fn(&Pattern, &str) -> Fallible) -> Outputs {
    let flags = cv.0.pop_var();
    let source = cv.0.pop_var();
    bome(
        cv.1.text()
            .and_then(|text| function(&*Pattern::get(&source, &flags, text)?, text)),
    )
}

fn substitute(mut cv: Cv<Data>) -> Output {
    let flags = cv.0.pop_var();
    let (replacement, context) = cv.0.pop_fun();
    let source = cv.0.pop_var();
    let text = cv.1.text()?;
    Pattern::get(&source, &flags, text)?
        .replace(text, |groups| replacement.run((context.clone(), groups)))
}

/// The path to the value that `names` lead to, if that path uses a member with a dot in its name.
/// Otherwise `false`. This lets `.a.b` find a member named `a.b`.
fn joined(value: &Value, names: &str) -> Value {
    fn find(val: &Val, names: &[&str]) -> Option<Vec<String>> {
        let Val::Obj(members) = val else { return None };
        (1..=names.len()).find_map(|count| {
            let name = names[..count].join(".");
            let member = members.get(&Val::utf8_str(name.clone()))?;
            let rest = if count == names.len() {
                Vec::new()
            } else {
                find(member, &names[count..])?
            };
            Some([vec![name], rest].concat())
        })
    }
    let names = Vec::from_iter(names.split(NAME_SEPARATOR));
    let path = find(&value.val, &names).filter(|path| path.len() < names.len());
    path.map_or(false.into(), |path| {
        path.into_iter().map(Value::from).collect()
    })
}

fn length(value: Value) -> Fallible {
    Ok(match &value.val {
        Val::Null => 0_usize.into(),
        Val::Num(_) if value < 0_usize.into() => (-value)?,
        Val::Num(_) => value,
        Val::Arr(elements) => elements.len().into(),
        Val::Obj(members) => members.len().into(),
        Val::Bool(_) => return Err(Error::str(format_args!("{value} has no length"))),
        _ => value.text()?.chars().count().into(),
    })
}

fn has(value: Value, key: Value) -> Fallible {
    Ok(Value::from(match (&value.val, &key.val, key.number()) {
        (Val::Null, ..) => false,
        (Val::Obj(members), Val::TStr(_), _) => members.contains_key(&key.val),
        (Val::Arr(elements), _, Some(at)) => (0.0..elements.len() as f64).contains(&at.trunc()),
        _ => return Err(Error::index(value, key)),
    }))
}

fn contains(whole: &Val, part: &Val) -> Fallible<bool> {
    spend(1)?;
    let holds = |whole, part| contains(whole, part).unwrap_or(true);
    Ok(match (whole, part) {
        (Val::TStr(whole), Val::TStr(part)) => memchr::memmem::find(whole, part).is_some(),
        (Val::Arr(whole), Val::Arr(parts)) => parts
            .iter()
            .all(|part| whole.iter().any(|whole| holds(whole, part))),
        (Val::Obj(whole), Val::Obj(parts)) => parts
            .iter()
            .all(|(name, part)| whole.get(name).is_some_and(|whole| holds(whole, part))),
        _ => whole == part,
    })
}

fn indices(whole: Value, part: Value) -> Fallible {
    match (&whole.val, &part.val) {
        (Val::TStr(_), Val::TStr(_)) => {
            let (whole, part) = (whole.text()?, part.text()?);
            spend(whole.len())?;
            let starts = whole.char_indices().enumerate();
            let starts = starts
                .filter(|(_, (byte, _))| !part.is_empty() && whole[*byte..].starts_with(part));
            Ok(starts.map(|(index, _)| Value::from(index)).collect())
        }
        (Val::Arr(_), Val::Arr(_)) => whole.index(&part),
        (Val::Arr(_), _) => whole.index(&Value::from_iter([part])),
        _ => whole.index(&part),
    }
}

fn join(parts: Value, separator: Value) -> Fallible {
    let mut out = String::new();
    for (index, part) in parts.values().enumerate() {
        let part = part?;
        spend(part.size() + separator.size())?;
        if index > 0 && !separator.is_null() {
            out.push_str(separator.text()?);
        }
        match part.val {
            Val::Null => {}
            Val::Arr(_) | Val::Obj(_) => return Err(Error::typ(part, "string")),
            _ => out.push_str(part.into_text()?.text()?),
        }
    }
    Ok(out.into())
}

/// `_last(f)`: the last output of `f`, or `null` if there is none.
fn last_or_null(mut cv: Cv<Data>) -> Output {
    let (filter, context) = cv.0.pop_fun();
    filter
        .run((context, cv.1))
        .try_fold(Value::default(), |_, output| output)
}

/// `_foreach($state; source; step)`. For each item of `source`, `step` is given `[state, item]`.
/// Each of its outputs is `{state}` for the next state, or `[output]` for an output of the loop.
fn foreach(mut cv: Cv<Data>) -> Outputs {
    let (step, step_context) = cv.0.pop_fun();
    let (source, source_context) = cv.0.pop_fun();
    let state = Rc::new(Cell::new(cv.0.pop_var()));
    Box::new(source.run((source_context, cv.1)).flat_map(move |item| {
        then(item, |item| {
            let state = state.clone();
            let input = Value::from_iter([state.take(), item]);
            let outputs = step.run((step_context.clone(), input));
            Box::new(outputs.filter_map(move |wrapped| {
                let Ok(wrapped) = wrapped else {
                    return Some(wrapped);
                };
                let is_state = matches!(wrapped.val, Val::Obj(_));
                let value = wrapped.values().flatten().next()?;
                if is_state {
                    state.set(value);
                    return None;
                }
                Some(Ok(value))
            }))
        })
    }))
}

fn range(mut cv: Cv<Data>) -> Outputs {
    let bounds = [cv.0.pop_var(), cv.0.pop_var(), cv.0.pop_var()];
    let [Some(by), Some(to), Some(from)] = bounds.map(|bound| bound.number()) else {
        return bome(Err(Error::str("the bounds of a range must be numbers")));
    };
    let numbers = std::iter::successors(Some(from), move |number| Some(number + by));
    Box::new(
        numbers
            .take_while(move |number| (to - number) * by > 0.0)
            .map(|number| {
                budget::spend(VALUE_COST)
                    .then(|| number.into())
                    .ok_or(Exn::halt(0))
            }),
    )
}

fn from_json(value: &Value) -> Fallible {
    let text = value.text()?.as_bytes();
    spend(text.len() * VALUE_COST)?;
    match json::validate(text) {
        Ok(()) => Value::parse(text),
        Err(error) => Err(Error::str(format_args!(
            "invalid JSON at {} of {value}",
            error.describe(text)
        ))),
    }
}

fn to_number(value: Value) -> Fallible {
    // jq also accepts `+1`, `.5` and `5.`, which are not JSON.
    let of_loose_text = || value.text().ok()?.parse::<f64>().ok().map(Value::from);
    let number = value.to_number().or_else(of_loose_text);
    number.ok_or_else(|| Error::typ(value, "number"))
}

fn decode_uri(value: &Value) -> Fallible {
    let decoded = percent_encoding::percent_decode_str(value.text()?).decode_utf8();
    Ok(decoded.map_err(Error::str)?.into_owned().into())
}

/// Decodes base64 with or without padding, and in either alphabet, so that the parts of a JWT can
/// be read.
fn decode_base64(value: &Value) -> Fallible {
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        NO_PAD.with_decode_allow_trailing_bits(true),
    );
    let digits = value.text()?.split('=').next().unwrap_or_default();
    let bytes = LENIENT
        .decode(digits.replace('-', "+").replace('_', "/"))
        .map_err(|_| Error::typ(value.clone(), "base64"))?;
    // jq would put U+FFFD in place of such bytes, which would silently damage a file.
    let text = String::from_utf8(bytes).map_err(|_| {
        Error::str("the decoded bytes are not UTF-8 text; to send binary data, upload a file")
    })?;
    Ok(text.into())
}
