//! Follows answers through the steps: which steps read them, and which of them are credentials.

use super::config::{Processor, ProcessorAction, WrittenValue};
use super::http_step::HttpDraft;
use crate::expr::{Draft, Path, Placeholder, Position, Source};
use crate::secret::Vault;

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

    fn add(&mut self, place: &str, origins: impl IntoIterator<Item = usize>) {
        let entries = origins
            .into_iter()
            .filter_map(|origin| Some((Path::parse(place).ok()?, origin)));
        self.0.extend(entries);
    }
}

/// No key stands for the whole record. A wrong path is reported when its step is compiled.
fn path_of(key: Option<&str>) -> Option<Path> {
    Path::parse(key.unwrap_or("@this")).ok()
}

fn path_read(placeholder: &Placeholder, key: Option<&str>) -> Option<Path> {
    match &placeholder.source {
        Source::Data => path_of(key),
        Source::Path(path) => path_of(Some(path.as_str())),
        _ => None,
    }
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
                    draft.key.as_ref().map(Path::as_str),
                    &draft.endpoint.template,
                );
                for placeholder in template.placeholders() {
                    let Some(path) = path_read(placeholder, key) else {
                        continue;
                    };
                    let logins = answers.origins(&path);
                    if placeholder.is_for_credential && !logins.is_empty() {
                        placeholder.mark_as_from_login();
                        logins
                            .into_iter()
                            .for_each(|login| earlier[login].endpoint.become_login());
                        flow.credentials.extend(path_read(placeholder, key));
                    }
                    reads.push(path);
                }
                let others = key.into_iter().chain(template.body_key().map(Path::as_str));
                reads.extend(others.filter_map(|path| path_of(Some(path))));
                flow.reads_answers
                    .push(reads.iter().any(|path| !answers.origins(path).is_empty()));
                draft
                    .places_set()
                    .for_each(|place| answers.add(place, [next_draft]));
                next_draft += 1;
                continue;
            }
            ProcessorAction::Copy => reads.extend(path_of(key)),
            ProcessorAction::Insert(WrittenValue::Template(text)) => {
                let template =
                    Draft::parse(text, vault).and_then(|draft| draft.finish(Position::Text, vault));
                let placeholders = template.iter().flat_map(|template| template.placeholders());
                reads.extend(placeholders.filter_map(|placeholder| path_read(placeholder, key)));
            }
            _ => {}
        }
        let origins: Vec<_> = reads
            .iter()
            .flat_map(|path| answers.origins(path))
            .collect();
        flow.reads_answers.push(!origins.is_empty());
        answers.add(processor.set_key.as_deref().unwrap_or("@this"), origins);
    }
    flow
}
