//! jaq's JSON value, made to count against the budget, and to be indexed and updated as in jq.

use jaq_core::path::Opt;
use jaq_core::val::Range;
use jaq_core::{Exn, ValT};
use jaq_json::{Num, Rc, Val};

use super::budget::{self, VALUE_COST};

/// No value may nest deeper than this, because dropping, comparing and writing a value all recurse,
/// and would overflow the stack.
const MOST_DEPTH: u16 = 384;
pub const INPUT_DEPTH: u16 = 128;
/// From this size on, a float cannot hold every integer.
pub const EXACT: f64 = (1_u64 << 53) as f64;

pub type Error = jaq_core::Error<Value>;
pub type Fallible<T = Value> = Result<T, Error>;
pub type Output<'a> = jaq_core::ValX<'a, Value>;

#[derive(Clone, Debug, Default)]
pub struct Value {
    pub val: Val,
    /// An upper bound on the value's nesting. Carrying it along saves measuring each value that is
    /// built.
    pub depth: u16,
}

pub fn spend(bytes: usize) -> Fallible<()> {
    if budget::spend(bytes) {
        Ok(())
    } else {
        Err(Error::str(budget::EXCEEDED))
    }
}

impl Value {
    pub fn new(val: Val, depth: u16) -> Self {
        match val {
            Val::Arr(_) | Val::Obj(_) if depth > MOST_DEPTH => {
                budget::spend(usize::MAX);
                Self::default()
            }
            Val::Arr(_) | Val::Obj(_) => Self { val, depth },
            _ => Self { val, depth: 0 },
        }
    }

    fn inside(val: Val, parent: u16) -> Self {
        Self::new(val, parent.saturating_sub(1))
    }

    pub fn string(text: impl Into<Vec<u8>>) -> Self {
        let text: Vec<u8> = text.into();
        budget::spend(text.len());
        Self::new(Val::utf8_str(text), 0)
    }

    pub fn object<'a>(members: impl IntoIterator<Item = (&'a str, Self)>) -> Fallible {
        Self::from_map(
            members
                .into_iter()
                .map(|(name, value)| (Self::string(name), value)),
        )
    }

    pub fn is_null(&self) -> bool {
        matches!(self.val, Val::Null)
    }

    pub fn text(&self) -> Fallible<&str> {
        match &self.val {
            Val::TStr(bytes) => {
                str::from_utf8(bytes).map_err(|_| Error::str("a string is not valid UTF-8"))
            }
            _ => Err(Error::typ(self.clone(), "string")),
        }
    }

    pub fn type_name(&self) -> &'static str {
        match self.val {
            Val::Null => "null",
            Val::Bool(_) => "boolean",
            Val::Num(_) => "number",
            Val::TStr(_) | Val::BStr(_) => "string",
            Val::Arr(_) => "array",
            Val::Obj(_) => "object",
        }
    }

    /// About how many bytes a shallow copy of the value takes.
    pub fn size(&self) -> usize {
        match &self.val {
            Val::TStr(bytes) => bytes.len(),
            Val::Arr(elements) => elements.len() * VALUE_COST,
            Val::Obj(members) => members.len() * 4 * VALUE_COST,
            _ => 0,
        }
    }

    /// The cost of changing the value. A value is copied first only if it is shared, and such a
    /// copy is quick, so it is charged a fraction of its size.
    pub fn cost_of_change(&self) -> usize {
        let is_shared = match &self.val {
            Val::TStr(bytes) => !bytes.is_unique(),
            Val::Arr(elements) => Rc::strong_count(elements) > 1,
            Val::Obj(members) => Rc::strong_count(members) > 1,
            _ => false,
        };
        if is_shared { self.size() / 64 } else { 0 }
    }

    fn check_iterable(&self) -> Fallible<()> {
        match self.val {
            Val::Arr(_) | Val::Obj(_) => spend(self.size()),
            _ => Err(Error::typ(self.clone(), "array or object")),
        }
    }

    /// The value as an index: a number is rounded down, and any other value is unchanged.
    fn floored(&self) -> Val {
        match &self.val {
            Val::Num(Num::Float(_) | Num::Dec(_)) => {
                Val::from(self.number().unwrap_or(0.0).floor() as isize)
            }
            other => other.clone(),
        }
    }

    pub fn number(&self) -> Option<f64> {
        jaq_std::ValT::as_f64(&self.val)
    }

    fn bounds(slice: &Self) -> Range<Self> {
        let bound = |name| slice.clone().index(&Self::string(name)).ok();
        bound("start")..bound("end")
    }
}

impl ValT for Value {
    fn from_num(text: &str) -> Fallible {
        Val::from_num(text)
            .map(|val| Self::new(val, 0))
            .map_err(Error::str)
    }

    fn from_map<I: IntoIterator<Item = (Self, Self)>>(members: I) -> Fallible {
        let mut depth = 0;
        let members = members.into_iter().map(|(name, value)| {
            depth = depth.max(value.depth);
            name.text().and(spend(4 * VALUE_COST))?;
            Ok((name.val, value.val))
        });
        let object = Val::obj(members.collect::<Fallible<_>>()?);
        Ok(Self::new(object, depth + 1))
    }

    fn key_values(self) -> Box<dyn Iterator<Item = Fallible<(Self, Self)>>> {
        if let Err(error) = self.check_iterable() {
            return Box::new(std::iter::once(Err(error)));
        }
        let members = self.val.key_values().flatten();
        Box::new(
            members.map(move |(name, val)| Ok((Self::new(name, 0), Self::inside(val, self.depth)))),
        )
    }

    fn values(self) -> Box<dyn Iterator<Item = Fallible>> {
        Box::new(
            self.key_values()
                .map(|member| member.map(|(_, value)| value)),
        )
    }

    fn index(self, index: &Self) -> Fallible {
        let depth = self.depth;
        let found = match (&self.val, &index.val) {
            (Val::Null, _) => return Ok(self),
            (Val::Obj(members), Val::TStr(_)) => {
                Ok(members.get(&index.val).cloned().unwrap_or_default())
            }
            (Val::Arr(_), Val::Num(_) | Val::Arr(_)) => self.val.index(&index.floored()),
            (Val::Arr(_) | Val::TStr(_), Val::Obj(_)) => {
                let bounds = Self::bounds(index);
                return self.range(bounds.start.as_ref()..bounds.end.as_ref());
            }
            _ => return Err(Error::index(self, index.clone())),
        };
        found
            .map(|val| Self::inside(val, depth))
            .map_err(Error::str)
    }

    fn range(self, range: Range<&Self>) -> Fallible {
        let (start, end) = (range.start.map(Self::floored), range.end.map(Self::floored));
        let slice = match self.val {
            Val::Null => return Ok(self),
            Val::Arr(_) | Val::TStr(_) => self.val.range(start.as_ref()..end.as_ref()),
            _ => return Err(Error::typ(self, "array or string")),
        };
        let slice = Self::new(slice.map_err(Error::str)?, self.depth);
        spend(slice.size()).map(|()| slice)
    }

    fn map_values<'a, I: Iterator<Item = Output<'a>>>(
        self,
        opt: Opt,
        update: impl Fn(Self) -> I,
    ) -> Output<'a> {
        if let Err(error) = self.check_iterable() {
            return opt.fail(self, |_| error.into());
        }
        let is_array = matches!(self.val, Val::Arr(_));
        let updated = self
            .key_values()
            .flatten()
            .filter_map(|(name, value)| Some(update(value).next()?.map(|value| (name, value))));
        let updated = updated.collect::<Result<Vec<_>, Exn<_>>>()?;
        Ok(if is_array {
            updated.into_iter().map(|(_, value)| value).collect()
        } else {
            Self::from_map(updated)?
        })
    }

    /// Updates one member or element. As in jq, and unlike in jaq's own value, `null` becomes a
    /// container, an array is lengthened to reach the index, and members keep their order.
    fn map_index<'a, I: Iterator<Item = Output<'a>>>(
        mut self,
        index: &Self,
        opt: Opt,
        update: impl Fn(Self) -> I,
    ) -> Output<'a> {
        match (&self.val, &index.val) {
            (Val::Null, Val::TStr(_)) => self.val = Val::obj(Default::default()),
            (Val::Null, Val::Num(_)) => self.val = Val::Arr(Rc::default()),
            _ => {}
        }
        spend(4 * VALUE_COST + self.cost_of_change())?;
        // Removing an element or member moves all those after it, so its cost grows with the size
        // of the container.
        let removal = self.size() / 64;
        let mut depth = self.depth.max(1);
        let mut updated = |old: Val| {
            let new = update(Self::inside(old, depth)).next().transpose()?;
            spend(if new.is_none() { removal } else { 0 })?;
            depth = depth.max(new.as_ref().map_or(0, |new| new.depth + 1));
            Ok::<_, Exn<_>>(new.map(|new| new.val))
        };
        match (&mut self.val, index.floored()) {
            (Val::Obj(members), name @ Val::TStr(_)) => {
                let members = Rc::make_mut(members);
                match updated(
                    members
                        .get_mut(&name)
                        .map(std::mem::take)
                        .unwrap_or_default(),
                )? {
                    Some(new) => members.insert(name, new),
                    None => members.shift_remove(&name),
                };
            }
            (Val::Arr(elements), Val::Num(Num::Int(at))) => {
                let elements = Rc::make_mut(elements);
                let at = usize::try_from(at)
                    .ok()
                    .or(elements.len().checked_add_signed(at));
                let at = at.ok_or_else(|| Error::str("a negative index is out of bounds"))?;
                match updated(elements.get_mut(at).map(std::mem::take).unwrap_or_default())? {
                    Some(new) => {
                        spend(at.saturating_sub(elements.len()).saturating_mul(VALUE_COST))?;
                        elements.resize(elements.len().max(at + 1), Val::Null);
                        elements[at] = new;
                    }
                    None if at < elements.len() => {
                        elements.remove(at);
                    }
                    None => {}
                }
            }
            (Val::Arr(_), Val::Obj(_)) => {
                let bounds = Self::bounds(index);
                return self.map_range(bounds.start.as_ref()..bounds.end.as_ref(), opt, update);
            }
            _ => return opt.fail(self, |value| Error::index(value, index.clone()).into()),
        }
        Ok(Self::new(self.val, depth))
    }

    fn map_range<'a, I: Iterator<Item = Output<'a>>>(
        self,
        range: Range<&Self>,
        opt: Opt,
        update: impl Fn(Self) -> I,
    ) -> Output<'a> {
        let Val::Arr(elements) = &self.val else {
            return opt.fail(self, |value| Error::typ(value, "array").into());
        };
        let length = |slice: &Self| slice.size() / VALUE_COST;
        let slice = self.clone().range(range.clone())?;
        let start = elements.len() - length(&self.clone().range(range.start..None)?);
        let after = Self::from(start + length(&slice));
        let middle = update(slice).next().transpose()?.unwrap_or_default();
        let before = self.clone().range(None..Some(&start.into()))?;
        Ok(((before + middle)? + self.range(Some(&after)..None)?)?)
    }

    fn as_bool(&self) -> bool {
        self.val.as_bool()
    }

    fn into_string(self) -> Self {
        match self.val {
            Val::TStr(_) => self,
            _ => Self::string(self.to_json().unwrap_or_else(|_| b"null".into())),
        }
    }
}

impl jaq_std::ValT for Value {
    fn into_seq<S: FromIterator<Self>>(self) -> Result<S, Self> {
        match self.val {
            Val::Arr(_) => Ok(self.values().flatten().collect()),
            _ => Err(self),
        }
    }

    fn is_int(&self) -> bool {
        self.val.is_int()
    }

    fn as_isize(&self) -> Option<isize> {
        self.val.as_isize()
    }

    fn as_f64(&self) -> Option<f64> {
        self.number()
    }

    fn is_utf8_str(&self) -> bool {
        self.val.is_utf8_str()
    }

    fn as_bytes(&self) -> Option<&[u8]> {
        self.val.as_bytes()
    }

    fn as_sub_str(&self, part: &[u8]) -> Self {
        Self::string(part)
    }

    fn from_utf8_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Self {
        Self::string(bytes.as_ref())
    }
}
