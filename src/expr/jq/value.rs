//! jaq's JSON value, made to count against the budget that bounds an evaluation's time and memory,
//! and to be indexed and updated as in jq.

use jaq_core::path::Opt;
use jaq_core::val::Range;
use jaq_core::{Exn, ValT};
use jaq_json::{Rc, Val};

use super::budget::{self, VALUE_COST};

/// No value may nest deeper than this, because dropping, comparing and writing a value all recurse,
/// and would overflow the stack.
pub const MOST_DEPTH: u16 = 384;
pub const INPUT_DEPTH: u16 = 128;
/// From this size on, a float cannot hold every integer.
pub const EXACT: f64 = (1_u64 << 53) as f64;

pub type Data = jaq_core::data::JustLut<Value>;
pub type Error = jaq_core::Error<Value>;
pub type Fallible<T = Value> = Result<T, Error>;
pub type Output<'a> = jaq_core::ValX<'a, Value>;
pub type Outputs<'a> = jaq_core::ValXs<'a, Value>;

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

    /// Pays for removing elements or members, which moves all those after them.
    pub fn pay_for_removal(&self) -> Fallible<()> {
        spend(self.cost_of_change() + self.size() / 64)
    }

    pub fn number(&self) -> Option<f64> {
        jaq_std::ValT::as_f64(&self.val)
    }

    pub fn as_number(&self) -> Fallible<f64> {
        self.number()
            .filter(|number| !number.is_nan())
            .ok_or_else(|| Error::typ(self.clone(), "number"))
    }

    pub fn elements(self) -> Fallible<Vec<Self>> {
        match self.val {
            Val::Arr(_) => self.values().collect(),
            _ => Err(Error::typ(self, "array")),
        }
    }

    /// The element that this number names in an array of `length`, which may be past the end. A
    /// negative number counts from the end, and a fraction is dropped.
    pub fn as_index_of(&self, length: usize) -> Option<usize> {
        let index = self.as_number().ok()? as isize;
        usize::try_from(index)
            .ok()
            .or(length.checked_add_signed(index))
    }

    /// The part that a slice, `{start, end}`, names among `length` elements or characters.
    pub fn as_slice_of(&self, length: usize) -> Fallible<std::ops::Range<usize>> {
        let bound = |name: &'static str| match &self.val {
            Val::Obj(members) => members
                .get(&Val::utf8_str(name))
                .map(|val| Self::new(val.clone(), self.depth)),
            _ => None,
        };
        match (bound("start"), bound("end")) {
            (Some(start), Some(end)) => span(Some(&start)..Some(&end), length),
            _ => Err(Error::typ(self.clone(), "index or slice")),
        }
    }

    /// The part of an array or a string that `span_of` chooses, given its length.
    fn slice(self, span_of: impl Fn(usize) -> Fallible<std::ops::Range<usize>>) -> Fallible {
        let span = match &self.val {
            Val::Null => return Ok(self),
            Val::Arr(elements) => span_of(elements.len())?,
            Val::TStr(text) => span_of(bstr::ByteSlice::chars(&text[..]).count())?,
            _ => return Err(Error::typ(self, "array or string")),
        };
        let slice = self
            .val
            .range(Some(&span.start.into())..Some(&span.end.into()));
        let slice = Self::new(slice.map_err(Error::str)?, self.depth);
        spend(slice.size()).map(|()| slice)
    }

    /// Replaces a slice of an array with the elements of the array that `update` makes of it.
    fn map_slice<'a>(
        self,
        slice: &Self,
        update: impl Fn(Self) -> Option<Output<'a>>,
    ) -> Output<'a> {
        let old = self.clone().index(slice)?;
        let mut elements = if self.is_null() {
            Vec::new()
        } else {
            self.elements()?
        };
        let new = match update(old) {
            Some(new) => new?.elements()?,
            None => Vec::new(),
        };
        elements.splice(slice.as_slice_of(elements.len())?, new);
        Ok(elements.into_iter().collect())
    }
}

/// The part that the bounds of a slice name among `length` elements or characters. As in jq, a
/// fraction widens the slice at either end.
fn span(bounds: Range<&Value>, length: usize) -> Fallible<std::ops::Range<usize>> {
    let length = length as f64;
    let position = |bound: Option<&Value>, default: f64| match bound {
        Some(bound) if !bound.is_null() && !bound.number().is_some_and(f64::is_nan) => {
            let index = bound.as_number()?;
            let from_start = if index < 0.0 { index + length } else { index };
            Ok::<_, Error>(from_start.clamp(0.0, length))
        }
        _ => Ok(default),
    };
    let start = position(bounds.start, 0.0)? as usize;
    let end = position(bounds.end, length)?.ceil() as usize;
    Ok(start..end.max(start))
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
        let found = match (&self.val, &index.val) {
            (Val::Null, Val::TStr(_) | Val::Num(_) | Val::Obj(_)) => None,
            (Val::Obj(members), Val::TStr(_)) => members.get(&index.val).cloned(),
            (Val::Arr(elements), Val::Num(_)) => {
                let at = index.as_index_of(elements.len());
                at.and_then(|at| elements.get(at)).cloned()
            }
            (Val::Arr(_), Val::Arr(_)) => Some(self.val.index(&index.val).map_err(Error::str)?),
            (Val::Arr(_) | Val::TStr(_), Val::Obj(_)) => {
                return self.slice(|length| index.as_slice_of(length));
            }
            _ => return Err(Error::index(self, index.clone())),
        };
        Ok(Self::inside(found.unwrap_or_default(), self.depth))
    }

    fn range(self, range: Range<&Self>) -> Fallible {
        self.slice(|length| span(range.clone(), length))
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

    /// Replaces one member, element or slice. As in jq, and unlike in jaq's own value, `null`
    /// becomes a container, and an array is lengthened to reach the index. Only `paths.rs` calls
    /// this method, always with an `update` that has an output.
    fn map_index<'a, I: Iterator<Item = Output<'a>>>(
        mut self,
        index: &Self,
        opt: Opt,
        update: impl Fn(Self) -> I,
    ) -> Output<'a> {
        match (&self.val, &index.val) {
            (Val::Null | Val::Arr(_), Val::Obj(_)) => {
                return self.map_slice(index, |old| update(old).next());
            }
            (Val::Null, Val::TStr(_)) => self.val = Val::obj(Default::default()),
            (Val::Null, Val::Num(_)) => self.val = Val::Arr(Rc::default()),
            _ => {}
        }
        spend(4 * VALUE_COST + self.cost_of_change())?;
        let child = match (&mut self.val, &index.val) {
            (Val::Obj(members), name @ Val::TStr(_)) => {
                Rc::make_mut(members).entry(name.clone()).or_default()
            }
            (Val::Arr(elements), Val::Num(_)) => {
                let at = index.as_index_of(elements.len());
                let at = at.ok_or_else(|| Error::str("a negative index is out of bounds"))?;
                spend(at.saturating_sub(elements.len()).saturating_mul(VALUE_COST))?;
                let elements = Rc::make_mut(elements);
                elements.resize(elements.len().max(at + 1), Val::Null);
                &mut elements[at]
            }
            _ => return opt.fail(self, |value| Error::index(value, index.clone()).into()),
        };
        let old = Self::inside(std::mem::take(child), self.depth);
        let new = update(old).next().transpose()?.unwrap_or_default();
        *child = new.val;
        Ok(Self::new(self.val, self.depth.max(new.depth + 1)))
    }

    fn map_range<'a, I: Iterator<Item = Output<'a>>>(
        self,
        range: Range<&Self>,
        opt: Opt,
        update: impl Fn(Self) -> I,
    ) -> Output<'a> {
        let slice = Self::from(range.start.cloned()..range.end.cloned());
        self.map_index(&slice, opt, update)
    }

    fn as_bool(&self) -> bool {
        self.val.as_bool()
    }

    /// This method has no way to report an error, so `conform.rs` rewrites string interpolation to
    /// keep jaq from calling it.
    fn into_string(self) -> Self {
        self.into_text().unwrap_or_default()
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
