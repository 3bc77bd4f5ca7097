// SPDX-License-Identifier: MIT OR Apache-2.0
//! The results: rows of a Markdown table, which are also the entries of the JSON.

use serde::{Serialize, Serializer};

use crate::figure::Figure;

/// One figure.
#[derive(Serialize)]
pub struct Row {
    pub what: String,
    #[serde(flatten)]
    pub figure: Figure,
    pub unit: Unit,
    pub goal: Option<Goal>,
    pub met: Option<bool>,
}

/// A suffix, and the number of decimals that go with it.
#[derive(Clone, Copy)]
pub struct Unit(pub &'static str, pub usize);

pub const TIMES: Unit = Unit("×", 2);
pub const SPEED: Unit = Unit(" MB/s", 0);

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    AtLeast(f64),
    Under(f64),
}

impl Serialize for Unit {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.trim())
    }
}

impl Row {
    pub fn new(what: impl Into<String>, figure: impl Into<Figure>, unit: Unit) -> Self {
        Self {
            what: what.into(),
            figure: figure.into(),
            unit,
            goal: None,
            met: None,
        }
    }

    /// The median is what has to meet it.
    pub fn goal(self, goal: Goal) -> Self {
        let met = match goal {
            Goal::AtLeast(least) => self.figure.median >= least,
            Goal::Under(limit) => self.figure.median < limit,
        };
        Self {
            goal: Some(goal),
            met: Some(met),
            ..self
        }
    }

    fn cells(&self) -> [String; 4] {
        let (Unit(unit, decimals), figure) = (self.unit, self.figure);
        let spread = match figure.runs {
            1 => String::new(),
            _ => format!("{:.decimals$} to {:.decimals$}", figure.least, figure.most),
        };
        let verdict = if self.met == Some(true) {
            "met"
        } else {
            "MISSED"
        };
        let goal = match self.goal {
            Some(Goal::AtLeast(least)) => format!("at least {least}{unit}: {verdict}"),
            Some(Goal::Under(limit)) => format!("under {limit}{unit}: {verdict}"),
            None => String::new(),
        };
        let median = format!("{:.decimals$}{unit}", figure.median);
        [self.what.clone(), median, spread, goal]
    }
}

pub fn render(rows: &[Row]) -> String {
    let mut lines = vec![["Measure", "Median", "Spread", "Goal"].map(String::from)];
    lines.extend(rows.iter().map(Row::cells));
    let widths = [0, 1, 2, 3].map(|column| {
        let widths = lines.iter().map(|line| line[column].chars().count());
        widths.max().unwrap_or(0)
    });
    lines.insert(1, widths.map(|width| "-".repeat(width)));
    let [a, b, c, d] = widths;
    let line = |[what, median, spread, goal]: &[String; 4]| {
        format!("| {what:a$} | {median:>b$} | {spread:>c$} | {goal:d$} |\n")
    };
    lines.iter().map(line).collect()
}
