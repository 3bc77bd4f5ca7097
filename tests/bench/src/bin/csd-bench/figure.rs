// SPDX-License-Identifier: MIT OR Apache-2.0
//! A measured value, with its spread.

use std::ops::{Div, Mul};

use serde::{Deserialize, Serialize};

/// The median of some runs, and the least and the most of them.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Figure {
    pub median: f64,
    pub least: f64,
    pub most: f64,
    pub runs: usize,
}

impl Figure {
    /// The figure of one value from each of `runs`, of which there is at least one.
    pub fn of<T>(runs: impl IntoIterator<Item = T>, value: impl FnMut(T) -> f64) -> Self {
        let mut values: Vec<f64> = runs.into_iter().map(value).collect();
        values.sort_by(f64::total_cmp);
        Self {
            median: values[values.len() / 2],
            least: values[0],
            most: values[values.len() - 1],
            runs: values.len(),
        }
    }
}

impl From<f64> for Figure {
    fn from(value: f64) -> Self {
        Self::of([value], |value| value)
    }
}

/// The ratio of the medians. Its spread is the widest that the runs allow.
impl Div for Figure {
    type Output = Self;

    fn div(self, other: Self) -> Self {
        Self {
            median: self.median / other.median,
            least: self.least / other.most,
            most: self.most / other.least,
            runs: self.runs.max(other.runs),
        }
    }
}

impl Mul<f64> for Figure {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        Self {
            median: self.median * factor,
            least: self.least * factor,
            most: self.most * factor,
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Figure;

    #[test]
    fn a_ratio_has_the_widest_spread_of_its_runs() {
        let figure = |values: [f64; 3]| Figure::of(values, |value| value);
        let ratio = figure([12.0, 4.0, 6.0]) / figure([2.0, 4.0, 1.0]) * 0.5;
        assert_eq!([ratio.least, ratio.median, ratio.most], [0.5, 1.5, 6.0]);
    }
}
