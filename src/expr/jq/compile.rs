//! Compiles an expression with the functions that it may call.

use anyhow::Result;
use jaq_core::compile::Undefined;
use jaq_core::load::parse::Def;
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Filter, native};

use super::builtins;
use super::conform::conform;
use super::patterns::Pattern;
use super::rewrite::{METADATA, bound_recursion, constant_text, walk};
use super::syntax::{Term, error_at};
use super::value::Data;

/// The functions of jaq that are left out, because they would reach outside the expression: to the
/// environment, the local time zone, stderr or the process.
const LEFT_OUT: [&str; 9] = [
    "env",
    "halt",
    "halt_error",
    "debug",
    "debug_empty",
    "stderr",
    "stderr_empty",
    "localtime",
    "strflocaltime",
];
const MAIN: &str = "__main";

pub fn compile(text: &str, mut body: Term, variables: &[&'static str]) -> Result<Filter<Data>> {
    check_patterns(text, &mut body)?;
    let own = builtins::all();
    let signatures = Vec::from_iter(
        own.iter()
            .map(|(name, arguments, _)| (*name, arguments.len())),
    );
    let is_kept = |name, arity| !LEFT_OUT.contains(&name) && !signatures.contains(&(name, arity));
    let of_jaq = jaq_core::defs()
        .chain(jaq_std::defs())
        .chain(jaq_json::defs());
    let mut prelude = load::parse(include_str!("prelude.jq"), |parser| parser.defs())
        .expect("the prelude is valid");
    prelude.push(Def {
        name: MAIN,
        args: Vec::new(),
        body,
    });
    for definition in &mut prelude {
        walk(&mut definition.body, &mut conform);
    }
    let mut definitions = Vec::from_iter(
        of_jaq
            .filter(|definition| is_kept(definition.name, definition.args.len()))
            .chain(prelude),
    );
    definitions.iter_mut().for_each(bound_recursion);
    let functions = jaq_core::funs::<Data>()
        .chain(jaq_std::funs::<Data>())
        .filter(|(name, arguments, _)| is_kept(name, arguments.len()));

    let arena = Arena::default();
    let modules = Loader::new(definitions).load(
        &arena,
        File {
            code: MAIN,
            path: (),
        },
    );
    let compiler = Compiler::default()
        .with_funs(own.into_iter().map(native::run::<Data>).chain(functions))
        .with_global_vars(variables.iter().copied());
    compiler
        .compile(modules.expect("one name is a valid program"))
        .map_err(|errors| {
            let (name, kind) = &errors[0].1[0];
            let cause = match kind {
                Undefined::Filter(0) => {
                    format!("there is no function `{name}` (a member of that name is .{name})")
                }
                Undefined::Filter(arity) => {
                    format!("there is no function `{name}` with {arity} argument(s)")
                }
                _ if ["$record", "$status", "$headers", "$page", "$offset"].contains(name) => {
                    format!("{name} is not known here")
                }
                _ if *name == METADATA => {
                    format!("{name} can be read only in an expression on a record; it is used")
                }
                Undefined::Var => format!("{name} is not defined (see --arg)"),
                _ => format!("`{name}` is not defined"),
            };
            error_at(text, name, &cause)
        })
}

/// Refuses a constant pattern that does not compile, which would otherwise fail every record.
fn check_patterns(text: &str, body: &mut Term) -> Result<()> {
    let mut redefined = Vec::new();
    let mut errors = Vec::new();
    walk(body, &mut |term| match term {
        Term::Def(definitions, _) => redefined.extend(definitions.iter().map(|own| own.name)),
        Term::Call(name, arguments) => {
            let (source, flags) = match (*name, &arguments[..]) {
                ("test" | "match" | "capture" | "scan" | "splits", [source])
                | ("sub" | "gsub", [source, _]) => (source, Some(String::new())),
                ("test" | "match" | "capture" | "scan" | "splits" | "split", [source, flags])
                | ("sub" | "gsub", [source, _, flags]) => (source, constant_text(flags)),
                _ => return,
            };
            if let (Some(source), Some(flags)) = (constant_text(source), flags)
                && let Err(cause) = Pattern::check(&source, &flags)
            {
                errors.push((*name, cause));
            }
        }
        _ => {}
    });
    match errors.iter().find(|(name, _)| !redefined.contains(name)) {
        Some((name, cause)) => Err(error_at(text, name, &format!("{cause}, in the call"))),
        None => Ok(()),
    }
}
