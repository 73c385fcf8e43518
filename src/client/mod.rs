//! One HTTP hop. The only module that names ureq.
