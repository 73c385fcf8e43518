//! The functions written in Rust: ours, and those of jq that jaq lacks or does not bound.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use jaq_core::box_iter::box_once;
use jaq_core::data::JustLut;
use jaq_core::native::{Filter, bome, unary, v};
use jaq_core::ops::Cmp;
use jaq_core::path::Opt;
use jaq_core::{Bind, Cv, Exn, RunPtr, ValT, ValXs};
use jaq_json::Val;
use sha2::Digest;

use super::budget::{self, VALUE_COST};
use super::network;
use super::operators::compare;
use super::patterns::Pattern;
use super::value::{Error, Fallible, Output, Value, spend};
use crate::capsule::json;
use crate::expr::text_functions::TextFunction;

pub type Data = JustLut<Value>;
type Outputs<'a> = ValXs<'a, Value>;

/// Separates the names that `_joined` is given.
pub const NAME_SEPARATOR: &str = "\0";

pub fn all() -> Vec<Filter<RunPtr<Data>>> {
    vec![
        // A spent budget halts the evaluation. An error would not do, because `try` could catch it
        // and recurse again.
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
                if whole.type_name() == part.type_name() {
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
            box_once(delete_all(cv.0.pop_var(), cv.1))
        }),
        ("range", v(3), range),
        ("tojson", v(0), |cv| bome(cv.1.to_json().map(Value::string))),
        ("fromjson", v(0), |cv| bome(from_json(&cv.1))),
        ("tonumber", v(0), |cv| bome(to_number(cv.1))),
        ("decode_base64", v(0), |cv| bome(decode_base64(&cv.1))),
        ("test", v(2), |cv| with_pattern(cv, Pattern::test)),
        ("_matches", v(2), |cv| with_pattern(cv, Pattern::matches)),
        ("split", v(2), |cv| with_pattern(cv, Pattern::split)),
        (
            "sub",
            [Bind::Var(()), Bind::Fun(()), Bind::Var(())].into(),
            |cv| box_once(substitute(cv)),
        ),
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
        cv.1.into_string().text().map(function)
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
    bome(Pattern::get(&cv.0.pop_var(), &flags).and_then(|pattern| function(&pattern, cv.1.text()?)))
}

fn substitute(mut cv: Cv<Data>) -> Output {
    let flags = cv.0.pop_var();
    let (replacement, context) = cv.0.pop_fun();
    let source = cv.0.pop_var();
    Pattern::get(&source, &flags)?.replace(cv.1.text()?, |groups| {
        replacement.run((context.clone(), groups)).next()
    })
}

/// The path to the value that `names` lead to, if that path uses a member with a dot in its name.
/// Otherwise `false`.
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
        (Val::Arr(elements), _, Some(at)) => (0.0..elements.len() as f64).contains(&at),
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
        (Val::TStr(_), _) => {
            let (whole, part) = (whole.text()?, part.text()?);
            spend(whole.len())?;
            let starts = whole.char_indices().enumerate();
            let starts = starts
                .filter(|(_, (byte, _))| !part.is_empty() && whole[*byte..].starts_with(part));
            Ok(starts.map(|(index, _)| Value::from(index)).collect())
        }
        (_, Val::Arr(_)) => whole.index(&part),
        _ => whole.index(&Value::from_iter([part])),
    }
}

fn join(parts: Value, separator: Value) -> Fallible {
    let mut out = String::new();
    for (index, part) in parts.values().enumerate() {
        let part = part?;
        spend(part.size() + separator.size())?;
        out.push_str(if index > 0 { separator.text()? } else { "" });
        match part.val {
            Val::Null => {}
            Val::Arr(_) | Val::Obj(_) => return Err(Error::typ(part, "string")),
            _ => out.push_str(part.into_string().text()?),
        }
    }
    Ok(out.into())
}

/// `delpaths`. The paths are deleted from the last to the first, so that no deletion shifts an
/// element that another path names.
fn delete_all<'a>(paths: Value, value: Value) -> Output<'a> {
    fn delete<'a>(value: Value, path: &[Value]) -> Output<'a> {
        match path {
            [] => Ok(Value::default()),
            [key, rest @ ..]
                if value.is_null() || !rest.is_empty() && value.clone().index(key)?.is_null() =>
            {
                Ok(value)
            }
            [key, rest @ ..] => value.map_index(key, Opt::Essential, |child| {
                (!rest.is_empty()).then(|| delete(child, rest)).into_iter()
            }),
        }
    }
    let mut paths = paths
        .values()
        .map(|path| path?.values().collect())
        .collect::<Fallible<Vec<Vec<_>>>>()?;
    paths.sort();
    paths.dedup();
    paths
        .iter()
        .rev()
        .try_fold(value, |value, path| delete(value, path))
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
    let trimmed = value.text().map(|text| Value::string(text.trim()));
    trimmed
        .as_ref()
        .unwrap_or(&value)
        .to_number()
        // jq also accepts `+1`, `.5` and `5.`, which are not JSON.
        .or_else(|| {
            value
                .text()
                .ok()?
                .trim()
                .parse()
                .ok()
                .filter(|number: &f64| number.is_finite())
                .map(Value::from)
        })
        .ok_or_else(|| Error::typ(value, "number"))
}

/// Decodes base64 with or without padding, and in either alphabet, so that the parts of a JWT can
/// be read.
fn decode_base64(value: &Value) -> Fallible {
    let text = value
        .text()?
        .trim_end_matches('=')
        .replace('-', "+")
        .replace('_', "/");
    let bytes = STANDARD_NO_PAD
        .decode(text)
        .map_err(|_| Error::typ(value.clone(), "base64"))?;
    Ok(Value::string(String::from_utf8_lossy(&bytes).into_owned()))
}
