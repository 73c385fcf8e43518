//! Follows answers through the steps: which steps read them, and which of them are credentials.

use super::config::{Processor, ProcessorAction, WrittenValue};
use super::http_step::HttpDraft;
use crate::expr::{Draft, Expr, Path, Placeholder, Position, Side};
use crate::secret::{CredentialName, Vault};

#[derive(Default)]
pub struct Dataflow {
    /// By step: whether it reads what an earlier request set.
    pub reads_answers: Vec<bool>,
    /// The places from which a step sends an earlier answer as a credential.
    pub credentials: Vec<Path>,
}

/// The places that hold answers, each with the index of the draft that asked.
#[derive(Default)]
struct Answers(Vec<(Path, usize)>);

impl Answers {
    fn origins(&self, read: &Path) -> Vec<usize> {
        let found = self.0.iter().filter(|(place, _)| place.overlaps(read));
        found.map(|(_, origin)| *origin).collect()
    }

    fn add(&mut self, place: &Path, origins: impl IntoIterator<Item = usize>) {
        self.0
            .extend(origins.into_iter().map(|origin| (place.clone(), origin)));
    }
}

/// No key stands for the whole record. A wrong one is reported when its step is compiled.
fn places_of(key: Option<&str>, vault: &Vault) -> Vec<Path> {
    Expr::parse(key.unwrap_or("."), Side::Record, vault)
        .map(|key| key.places())
        .unwrap_or_default()
}

fn places_read(placeholder: &Placeholder, key: Option<&str>, vault: &Vault) -> Vec<Path> {
    let key = key.and_then(|key| Expr::parse(key, Side::Record, vault).ok());
    placeholder.places(key.as_ref())
}

/// Under a name that leaves a doubt, a request that is the same for every record is taken for a login.
fn is_login(draft: &HttpDraft, sent_under: CredentialName) -> bool {
    let template = &draft.endpoint.template;
    let is_constant = || template.body_key().is_none() && template.placeholders().next().is_none();
    sent_under == CredentialName::Surely || sent_under == CredentialName::Perhaps && is_constant()
}

/// Also marks each step whose answer is a credential as a login.
pub fn trace(processors: &[Processor], drafts: &mut [HttpDraft], vault: &mut Vault) -> Dataflow {
    let (mut flow, mut answers, mut next_draft) = (Dataflow::default(), Answers::default(), 0);
    for processor in processors {
        let key = processor.key.as_deref();
        let mut reads: Vec<Path> = Vec::new();
        match &processor.action {
            ProcessorAction::Http { .. } => {
                let (earlier, [draft, ..]) = drafts.split_at_mut(next_draft) else {
                    unreachable!("each http processor has a draft");
                };
                let (key, template) = (
                    draft.key.as_ref().map(Expr::as_str),
                    &draft.endpoint.template,
                );
                let places = |placeholder| {
                    places_read(placeholder, key, vault)
                        .into_iter()
                        .map(move |path| (placeholder, path))
                };
                for (placeholder, path) in template.placeholders().flat_map(places) {
                    let mut logins = answers.origins(&path);
                    logins
                        .retain(|origin| is_login(&earlier[*origin], placeholder.credential_name));
                    if !logins.is_empty() {
                        placeholder.mark_as_from_login();
                        logins
                            .into_iter()
                            .for_each(|login| earlier[login].endpoint.become_login());
                        flow.credentials.push(path.clone());
                    }
                    reads.push(path);
                }
                reads.extend(
                    draft
                        .key
                        .iter()
                        .chain(template.body_key())
                        .flat_map(Expr::places),
                );
                flow.reads_answers
                    .push(reads.iter().any(|path| !answers.origins(path).is_empty()));
                draft
                    .places_set()
                    .iter()
                    .for_each(|place| answers.add(place, [next_draft]));
                next_draft += 1;
                continue;
            }
            ProcessorAction::Copy => reads.extend(places_of(key, vault)),
            ProcessorAction::Jq(query) => {
                reads.extend(places_of(None, vault));
                reads.extend(places_of(Some(query), vault));
            }
            ProcessorAction::Insert(WrittenValue::Template(text)) => {
                let template =
                    Draft::parse(text, vault).and_then(|draft| draft.finish(Position::Text, vault));
                let placeholders = template.iter().flat_map(|template| template.placeholders());
                reads.extend(
                    placeholders.flat_map(|placeholder| places_read(placeholder, key, vault)),
                );
            }
            _ => {}
        }
        let origins: Vec<_> = reads
            .iter()
            .flat_map(|path| answers.origins(path))
            .collect();
        flow.reads_answers.push(!origins.is_empty());
        if let Ok(place) = Path::parse(processor.set_key.as_deref().unwrap_or(".")) {
            answers.add(&place, origins);
        }
    }
    flow
}
