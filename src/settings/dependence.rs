//! Finds the steps whose work depends on an earlier answer, which a run that sends nothing may lack.

use crate::capsule::Place;
use crate::expr::{Expr, Path, Placeholder};
use crate::step::{Action, Dependence, Effect, Inserted, Step};

fn whole() -> Path {
    Path::at(Place::default())
}

fn filled_from<'a>(
    placeholders: impl Iterator<Item = &'a Placeholder>,
    key: Option<&Expr>,
) -> Vec<Path> {
    placeholders.flat_map(|used| used.places(key)).collect()
}

/// The places that an action reads, and those that it sets.
fn access(action: &Action) -> (Vec<Path>, Vec<Path>) {
    match action {
        Action::Http(http) => {
            let mut reads = filled_from(http.placeholders(), http.key.as_ref());
            reads.extend(
                http.key
                    .iter()
                    .chain(http.endpoint.template.body_key())
                    .flat_map(Expr::places),
            );
            let is_anywhere = matches!(http.effect, Effect::Replace { .. })
                || http.endpoint.handler.merges_others();
            (
                reads,
                http.targets()
                    .iter()
                    .cloned()
                    .chain(is_anywhere.then(whole))
                    .collect(),
            )
        }
        Action::Copy(copy) => (
            copy.key
                .as_ref()
                .map_or_else(|| vec![whole()], Expr::places),
            vec![copy.set_key.clone().unwrap_or_else(whole)],
        ),
        Action::Insert(insert) => match &insert.value {
            Inserted::Template(template) => (
                filled_from(template.placeholders(), insert.key.as_ref()),
                vec![insert.set_key.clone()],
            ),
            Inserted::Json(_) => (Vec::new(), vec![insert.set_key.clone()]),
        },
        Action::Delete(path) => (Vec::new(), vec![path.clone()]),
        Action::Jq(jq) => ([vec![whole()], jq.places()].concat(), vec![whole()]),
        Action::Route(_) | Action::Drop | Action::Pipeline(_) => Default::default(),
    }
}

pub fn trace(steps: &mut [Step], changed_only: bool) {
    let (mut answers, mut doubtful_until) = (Vec::<Path>::new(), 0);
    for (index, step) in steps.iter_mut().enumerate() {
        let (reads, sets) = access(&step.action);
        let keys = step.condition.iter().flat_map(Expr::places);
        let existing = step
            .http()
            .filter(|http| http.skip_existing)
            .into_iter()
            .flat_map(|http| http.targets())
            .cloned();
        let tested = Vec::from_iter(
            keys.chain(step.when.iter().flat_map(|when| when.test.places()))
                .chain(existing),
        );
        let is_answer = |places: &[Path]| {
            places
                .iter()
                .any(|place| answers.iter().any(|answer| answer.overlaps(place)))
        };
        let awaits_change = changed_only
            && step
                .http()
                .is_some_and(|http| http.endpoint.policy.side_effects);
        let (action, condition) = (
            is_answer(&reads),
            is_answer(&tested) || index < doubtful_until || awaits_change,
        );
        if let (Action::Pipeline(length), true) = (&step.action, condition) {
            doubtful_until = doubtful_until.max(index + 1 + length);
        }
        if action || condition || step.http().is_some() {
            answers.extend(sets);
        }
        let places = if step.http().is_some() {
            reads
        } else {
            [reads, tested].concat()
        };
        step.dependence = Dependence {
            action,
            condition,
            places,
            ..Dependence::default()
        };
    }
}
