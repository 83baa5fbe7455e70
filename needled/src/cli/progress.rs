//! Progress bars.

use indicatif::{ProgressBar, ProgressStyle};
use needle::Progress;

/// Shows the current stage on standard error, if that is a terminal, and clears it when dropped.
pub struct Bars(ProgressBar);

impl Default for Bars {
    fn default() -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}% {elapsed}");
        Bars(ProgressBar::no_length().with_style(style.expect("the template is valid")))
    }
}

impl Progress for Bars {
    fn begin(&self, stage: &str, total: u64) {
        self.0.set_message(stage.to_owned());
        self.0.update(|state| {
            state.set_pos(0);
            state.set_len(total);
        });
    }

    fn advance(&self, steps: u64) {
        self.0.inc(steps);
    }
}

impl Drop for Bars {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
