//! `--batch`: its options, and what a run has learnt of the values that its service leaves out.

use std::time::Duration;

use super::node_results::NodeResults;
use crate::expr::Expr;

pub struct Batching {
    pub size: usize,
    /// How long a batch that is not full waits for more requests.
    pub wait: Duration,
    /// `--batch-results`: selects the results from the response.
    pub results: Option<Expr>,
    /// `--batch-results`, if it is XPath.
    pub nodes: Option<NodeResults>,
    /// How results are matched to values. `None` when nothing uses the response.
    pub correlation: Option<Correlation>,
}

/// How the results of a batch are matched to its values.
pub enum Correlation {
    Position,
    /// The expression reads, from each result, the index of its value in the batch.
    Index(Expr),
    /// The results are an object, whose members are named after the values.
    Keys,
    /// Every value gets all of the results.
    All,
    /// The expression reads, from each result, the value that it is for.
    Echo(Expr),
}

/// What it has meant when a service left values out of its response. Some services do that for
/// values that they do not know, and others for all values past a cap.
#[derive(Default)]
pub struct Omissions {
    /// A 2xx response has had no result for some values.
    pub have_happened: bool,
    /// Values that were left out have been asked for again, and still got no result.
    pub were_misses: bool,
    /// Values that were left out got results when they were asked for again.
    show_cap: bool,
    /// The most results that one response has had.
    pub most_results: usize,
}

impl Batching {
    pub fn correlates_by_name(&self) -> bool {
        matches!(
            self.correlation,
            Some(Correlation::Keys | Correlation::Echo(_))
        )
    }
}

impl Omissions {
    /// Takes in a 2xx response, which had `results` results and none for `left_out` values. If a cap
    /// may be why values were left out, this returns how many of them to ask for again at a time.
    ///
    /// `were_left_out` says that this batch was itself made of values that had been left out.
    pub fn note(&mut self, results: usize, left_out: usize, were_left_out: bool) -> Option<usize> {
        self.have_happened |= left_out > 0;
        self.most_results = self.most_results.max(results);
        self.show_cap |= were_left_out && results > 0;
        self.were_misses |= were_left_out && results == 0;
        if left_out == 0 {
            None
        } else if self.show_cap {
            // The most results ever seen are safe to ask for, whether the cap is on values or on
            // results. Only a larger batch can have been cut short.
            (results + left_out > self.most_results).then_some(self.most_results)
        } else {
            let may_be_cap = results > 0 && (!self.were_misses || results == self.most_results);
            may_be_cap.then_some(left_out)
        }
    }
}
