//! Writes a random job as the job file that says the same to the binary.

use serde_json::{Value, json};

use super::job::{Action, Condition, ELEMENTS, Field, Form, Job, Paging, Step};

/// The text of the job file, with a line for each step.
pub fn job_file(job: &Job, origin: &str) -> String {
    let writer = StepWriter { job, origin };
    let mut steps = Vec::new();
    if job.has_login {
        let url = format!("{origin}/login");
        steps.push(json!({"url": url, "method": "POST", "set_key": "!metadata login"}));
    }
    for step in &job.steps {
        steps.push(writer.step(step));
    }
    let lines = Vec::from_iter(steps.iter().map(Value::to_string));
    format!("{{\"steps\":[\n{}\n]}}\n", lines.join(",\n"))
}

struct StepWriter<'a> {
    job: &'a Job,
    origin: &'a str,
}

impl StepWriter<'_> {
    fn step(&self, step: &Step) -> Value {
        let (number, key) = (step.number, key_expression(step));
        let mut written = match &step.action {
            Action::Lookup {
                form,
                is_shared,
                target,
            } => {
                let key = if *is_shared { ".group" } else { &key };
                self.lookup(number, key, *form, target)
            }
            Action::Join(paging) => {
                let mut list = self.list(number, &key, *paging);
                list["set"] = json!({format!("a{number}"): ".items | map(.id)"});
                list
            }
            Action::Write {
                form,
                jobs,
                target,
                ignores_errors,
            } => {
                let mut write = self.write(&format!("/write/{number}"), &key, *form);
                write["jobs"] = json!(jobs);
                write["ignore_errors"] = json!(ignores_errors);
                if let Some(target) = target {
                    write["set"] = json!({path(target): ".digit"});
                }
                write
            }
            Action::Upsert => self.upsert(number, &key),
            Action::SplitAnswer {
                paging,
                replaces_record,
            } => {
                let mut list = self.list(number, &key, *paging);
                list["split"] = json!(".items");
                if !replaces_record {
                    list["set"] = json!({format!("i{number}"): ".id"});
                }
                list
            }
            Action::SplitRecord => {
                let items =
                    format!(r#"[({key}) + "-{number}-" + (range(.state | tonumber) | tostring)]"#);
                json!({"split": items, "set_key": format!("i{number}")})
            }
            Action::Append => {
                json!({"copy": format!(r#".trail + "{number}""#), "set_key": "trail"})
            }
            Action::Route => json!({"route": format!("routed.{}", self.job.output_extension())}),
            Action::Drop => json!({"drop": true}),
            Action::Group(steps) => {
                json!({"steps": Value::from_iter(steps.iter().map(|step| self.step(step)))})
            }
        };
        if let Some(condition) = &step.when {
            written["when"] = json!(condition_expression(condition));
        }
        written
    }

    fn request(&self, target: &str) -> Value {
        let mut request = json!({"url": format!("{}{target}", self.origin)});
        if self.job.has_login {
            request["bearer"] = json!("${!metadata login.token}");
        }
        request
    }

    fn lookup(&self, number: usize, key: &str, form: Form, target: &Field) -> Value {
        let mut lookup = match form {
            Form::Single | Form::Each => self.request(&format!("/lookup/{number}/${{data}}")),
            Form::Batch(_) => self.request(&format!("/lookup/{number}?keys=${{batch}}")),
        };
        lookup["miss"] = json!(404);
        lookup["set"] = json!({path(target): ".digit"});
        set_key_and_form(&mut lookup, key, form);
        if let Form::Batch(_) = form {
            lookup["batch_match"] = json!(".key");
        }
        lookup
    }

    fn list(&self, number: usize, key: &str, paging: Paging) -> Value {
        let mut list = self.request(&format!("/list/{number}/${{{key}}}"));
        match paging {
            Paging::None => list["query"] = json!({"all": "yes"}),
            Paging::Page => list["query"] = json!({"page": "${@page}"}),
            Paging::Offset => list["query"] = json!({"offset": "${@offset}"}),
            Paging::Cursor => {
                list["query"] = json!({"cursor": "${@cursor}"});
                list["next"] = json!(".next");
            }
            Paging::Link => list["next"] = json!("@link"),
        }
        list
    }

    /// A write sends all that is known of its record, so the service sees anything that is wrong with that.
    fn write(&self, target: &str, key: &str, form: Form) -> Value {
        let value = r#"{"key":"${data}","record":${.},"note":${$metadata.note}}"#;
        let mut write = self.request(target);
        write["body"] = json!(value);
        write["headers"] = json!({"Idempotency-Key": "${@uuid}"});
        set_key_and_form(&mut write, key, form);
        if let Form::Batch(_) = form {
            write["body"] = json!("${batch}");
            write["batch_item"] = json!(value);
            write["batch_match"] = json!("position");
            write["retry_when"] = json!(".status == 429");
            write["fail_when"] = json!(".status >= 400");
        }
        write
    }

    fn upsert(&self, number: usize, key: &str) -> Value {
        let target = format!("/rows/{number}/${{.group}}");
        let mut lookup = self.request(&target);
        lookup["miss"] = json!(404);
        lookup["set"] = json!({format!("!metadata row{number}"): ".row"});
        let mut steps = vec![lookup];
        for (method, comparison) in [("PATCH", "!="), ("POST", "==")] {
            let mut write = self.write(&target, key, Form::Single);
            write["method"] = json!(method);
            write["when"] = json!(format!("$metadata.row{number} {comparison} null"));
            steps.push(write);
        }
        json!({"steps": steps})
    }
}

fn set_key_and_form(request: &mut Value, key: &str, form: Form) {
    request["key"] = json!(key);
    match form {
        Form::Single => {}
        Form::Each => {
            request["each"] = json!(true);
            request["key"] = json!(format!(r#"[({key}) + "-" + {}[]]"#, json!(ELEMENTS)));
        }
        Form::Batch(size) => request["batch"] = json!(size),
    }
}

fn key_expression(step: &Step) -> String {
    let mut expression = ".id".to_owned();
    for split in &step.splits {
        expression = format!(".i{split} // {expression}");
    }
    expression
}

fn path(field: &Field) -> &str {
    match field {
        Field::Member(name) => name,
        Field::Note => "!metadata note",
    }
}

fn condition_expression(condition: &Condition) -> String {
    let comparison = if condition.is_equal { "==" } else { "!=" };
    let digit = condition.digit;
    match &condition.field {
        Field::Member(name) => format!(r#".{name} {comparison} "{digit}""#),
        Field::Note => format!(r#"$metadata.note {comparison} "{digit}""#),
    }
}
