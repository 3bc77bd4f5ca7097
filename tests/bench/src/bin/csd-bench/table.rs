// SPDX-License-Identifier: MIT OR Apache-2.0
//! The table of results, in Markdown.

/// One figure.
pub struct Row {
    what: String,
    value: f64,
    unit: Unit,
    goal: Option<Goal>,
}

/// A suffix, and the number of decimals that go with it.
#[derive(Clone, Copy)]
pub struct Unit(pub &'static str, pub usize);

#[derive(Clone, Copy)]
pub enum Goal {
    AtLeast(f64),
    Under(f64),
}

impl Row {
    pub fn new(what: impl Into<String>, value: f64, unit: Unit) -> Self {
        Self {
            what: what.into(),
            value,
            unit,
            goal: None,
        }
    }

    pub fn goal(self, goal: Goal) -> Self {
        Self {
            goal: Some(goal),
            ..self
        }
    }

    fn cells(&self) -> [String; 3] {
        let Unit(unit, decimals) = self.unit;
        let verdict = |met| if met { "met" } else { "MISSED" };
        let goal = match self.goal {
            Some(Goal::AtLeast(least)) => {
                format!("at least {least}{unit}: {}", verdict(self.value >= least))
            }
            Some(Goal::Under(limit)) => {
                format!("under {limit}{unit}: {}", verdict(self.value < limit))
            }
            None => String::new(),
        };
        [
            self.what.clone(),
            format!("{:.decimals$}{unit}", self.value),
            goal,
        ]
    }
}

pub fn render(rows: &[Row]) -> String {
    let mut lines = vec![["Measure", "Result", "Goal"].map(String::from)];
    lines.extend(rows.iter().map(Row::cells));
    let widths = [0, 1, 2].map(|column| {
        lines
            .iter()
            .map(|line| line[column].chars().count())
            .max()
            .unwrap_or(0)
    });
    lines.insert(1, widths.map(|width| "-".repeat(width)));
    let [first, second, third] = widths;
    lines
        .iter()
        .map(|[what, value, goal]| {
            format!("| {what:first$} | {value:>second$} | {goal:third$} |\n")
        })
        .collect()
}
