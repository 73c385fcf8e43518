//! Changes a value at paths. As in jq, all the paths are found first, in the value as it was. jaq's
//! own updates change the value while they search it, and so give other results.

use std::collections::BTreeMap;
use std::iter::once;

use jaq_core::path::Opt;
use jaq_core::{Cv, ValT};
use jaq_json::{Rc, Val};

use super::value::{Data, Error, Fallible, MOST_DEPTH, Output, Value};

/// The names, indexes and slices of a path.
fn keys_of(path: Value) -> Fallible<Vec<Value>> {
    let keys = path.elements()?;
    // Setting and deleting recurse over the keys.
    if keys.len() > MOST_DEPTH.into() {
        return Err(Error::str("the path is too long"));
    }
    Ok(keys)
}

fn get(value: &Value, keys: &[Value]) -> Fallible {
    keys.iter().try_fold(value.clone(), Value::index)
}

/// Replaces the value at `keys` with what `change` makes of it. The old value is moved out of its
/// container, so `change` can add to it without a copy.
fn replace<'a>(value: Value, keys: &[Value], change: &dyn Fn(Value) -> Output<'a>) -> Output<'a> {
    match keys {
        [] => change(value),
        [key, rest @ ..] => value.map_index(key, Opt::Essential, |child| {
            once(replace(child, rest, change))
        }),
    }
}

/// `_replace($paths; f)`, for an `f` that has exactly one output.
pub fn replace_all(mut cv: Cv<Data>) -> Output {
    let (filter, context) = cv.0.pop_fun();
    let change = |old| {
        let new = filter.run((context.clone(), old)).next();
        new.unwrap_or_else(|| Ok(Value::default()))
    };
    let mut value = cv.1;
    for path in cv.0.pop_var().elements()? {
        value = replace(value, &keys_of(path)?, &change)?;
    }
    Ok(value)
}

/// `_update($paths; f)`. The paths at which `f` has no output are deleted at the end.
pub fn update_all(mut cv: Cv<Data>) -> Output {
    let (filter, context) = cv.0.pop_fun();
    let mut value = cv.1;
    let mut emptied = Vec::new();
    for path in cv.0.pop_var().elements()? {
        let keys = keys_of(path)?;
        let new = filter.run((context.clone(), get(&value, &keys)?)).next();
        match new.transpose()? {
            Some(new) => value = replace(value, &keys, &|_| Ok(new.clone()))?,
            None => emptied.push(keys),
        }
    }
    delete(value, emptied.iter().map(Vec::as_slice).collect())
}

/// `delpaths`.
pub fn delete_all<'a>(value: Value, paths: Value) -> Output<'a> {
    let paths = paths.elements()?.into_iter().map(keys_of);
    let paths = paths.collect::<Fallible<Vec<_>>>()?;
    delete(value, paths.iter().map(Vec::as_slice).collect())
}

fn delete<'a>(mut value: Value, paths: Vec<&[Value]>) -> Output<'a> {
    let mut by_first_key = BTreeMap::<_, Vec<_>>::new();
    for path in paths {
        let Some((key, rest)) = path.split_first() else {
            return Ok(Value::default());
        };
        by_first_key.entry(key).or_default().push(rest);
    }
    let mut removed = Vec::new();
    for (key, rests) in by_first_key {
        if rests.iter().any(|rest| rest.is_empty()) {
            removed.push(key);
        } else if !value.clone().index(key)?.is_null() {
            let change = |child| delete(child, rests.clone());
            value = replace(value, std::slice::from_ref(key), &change)?;
        }
    }
    Ok(remove(value, &removed)?)
}

/// Removes all the keys in one pass, so that no removal shifts an element that another key names.
/// `keys` is sorted.
fn remove(mut value: Value, keys: &[&Value]) -> Fallible {
    if keys.is_empty() || value.is_null() {
        return Ok(value);
    }
    value.pay_for_removal()?;
    match &mut value.val {
        Val::Obj(members) => {
            for key in keys {
                key.text()?;
            }
            Rc::make_mut(members)
                .retain(|name, _| keys.binary_search_by(|key| key.val.cmp(name)).is_err());
        }
        Val::Arr(elements) => {
            let mut is_kept = vec![true; elements.len()];
            for key in keys {
                if key.number().is_none() {
                    is_kept[key.as_slice_of(elements.len())?].fill(false);
                } else if let Some(at) = key.as_index_of(elements.len())
                    && at < elements.len()
// jq reads `.[-0.5]` as the first element, but deletes nothing there.
&& !key.number().is_some_and(|index| -1.0 < index && index < 0.0)
                {
                    is_kept[at] = false;
                }
            }
            let mut is_kept = is_kept.into_iter();
            Rc::make_mut(elements).retain(|_| is_kept.next() == Some(true));
        }
        _ => return Err(Error::typ(value, "array or object")),
    }
    Ok(value)
}
