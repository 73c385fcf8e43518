//! Config files, XPath, saving and routing.
