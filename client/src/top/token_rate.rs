//! The tokens of the last minute, as a sparkline.

use std::collections::VecDeque;

const WINDOW_SECONDS: u64 = 60;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// The tokens used in the last minute, as pairs of a second and its count.
#[derive(Default)]
pub struct TokenRate(VecDeque<(u64, u64)>);

impl TokenRate {
    pub fn add(&mut self, at: f64, tokens: u64) {
        let second = at as u64;
        match self.0.back_mut() {
            Some((last, sum)) if *last >= second => *sum = sum.saturating_add(tokens),
            _ => self.0.push_back((second, tokens)),
        }
        self.0.retain(|(then, _)| then + WINDOW_SECONDS > second);
    }

    pub fn is_idle(&self) -> bool {
        self.0.back().is_none_or(|(last, _)| last + WINDOW_SECONDS < hermes_proto::now() as u64)
    }

    /// Draws the minute in `cells` bars, scaled to its peak, with the present on the right. `cells`
    /// must divide 60.
    pub fn sparkline(&self, cells: usize, now: f64) -> String {
        let step = WINDOW_SECONDS / cells as u64;
        let mut sums = vec![0_u64; cells];
        for (second, tokens) in &self.0 {
            let age = (now as u64 / step).saturating_sub(second / step);
            if let Some(sum) = sums.get_mut(age as usize) {
                *sum = sum.saturating_add(*tokens);
            }
        }
        let peak = sums.iter().copied().max().unwrap_or(0) as f64;
        let bar = |&sum: &u64| match sum {
            0 => ' ',
            _ => BARS[(sum as f64 / peak * 7.0) as usize],
        };
        sums.iter().rev().map(bar).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_scale_to_the_peak_and_leave_after_a_minute() {
        let mut token_rate = TokenRate::default();
        for (at, tokens) in [(600.0, 1), (620.0, 400), (625.0, 400), (650.0, 400)] {
            token_rate.add(at, tokens);
        }
        assert_eq!(token_rate.sparkline(6, 655.0), "▁ █  ▄");
        assert_eq!(token_rate.sparkline(6, 700.0), "█     ");
        assert_eq!(token_rate.sparkline(6, 710.0), "      ");
    }
}
