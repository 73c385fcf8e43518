//! Takes a template apart at its `${...|file|base64}`, so that the files can be streamed between its texts.

use anyhow::{Result, ensure};

use super::escape::Position;
use super::fill::{Part, Template};

pub enum Section {
    Text(Template),
    /// The template of a file's path.
    File(Template),
}

impl Template {
    pub fn split_at_files(self) -> Result<Vec<Section>> {
        let mut sections = Vec::new();
        let mut text = Template::default();
        for part in self.parts {
            let mut placeholder = match part {
                Part::Placeholder(placeholder) if placeholder.reads_file() => placeholder,
                other => {
                    text.parts.push(other);
                    continue;
                }
            };
            ensure!(
                placeholder.position != Position::Form,
                "{placeholder} cannot be used in a URL-encoded form; -F sends a file as a field"
            );
            let quote = if placeholder.position == Position::JsonValue {
                "\""
            } else {
                ""
            };
            text.parts.push(Part::Text(quote.into()));
            sections.push(Section::Text(text));
            text = Template::literal(quote);
            // The last two filters are `file` and `base64`. Those before them make the path.
            placeholder.filters.truncate(placeholder.filters.len() - 2);
            placeholder.position = Position::Text;
            let parts = vec![Part::Placeholder(placeholder)];
            sections.push(Section::File(Template { parts }));
        }
        sections.push(Section::Text(text));
        Ok(sections)
    }

    /// The text before the first placeholder or secret.
    pub fn fixed_start(&self) -> String {
        let texts = self.parts.iter().map_while(|part| match part {
            Part::Text(text) => Some(text.as_str()),
            _ => None,
        });
        texts.collect()
    }
}
