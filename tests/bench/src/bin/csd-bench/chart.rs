// SPDX-License-Identifier: MIT OR Apache-2.0
//! The ratios that have goals, as bars in SVG.

use crate::table::{Goal, Row};

const WIDTH: f64 = 900.0;
const ROW_HEIGHT: f64 = 24.0;
/// Where the bars start, and how long one is that is just at its goal.
const LEFT: f64 = 500.0;
const GOAL_LENGTH: f64 = 140.0;
const LONGEST: f64 = 2.0 * GOAL_LENGTH;

pub fn render(rows: &[Row]) -> String {
    let ratios = rows.iter().filter(|row| row.unit.0 == "×");
    let ratios = ratios.filter_map(|row| Some((row, row.goal?)));
    let bars: Vec<_> = ratios
        .zip(1..)
        .map(|((row, goal), n)| bar(row, goal, n))
        .collect();
    let height = ROW_HEIGHT * (bars.len() as f64 + 1.5);
    let (line, bars) = (LEFT + GOAL_LENGTH, bars.concat());
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
<text x="8" y="16" font-weight="bold">Each ratio beside its goal, on emulated devices</text>
{bars}<path d="M{line} 22V{height}" stroke="black" stroke-dasharray="3"/>
<text x="{line}" y="16" text-anchor="middle">goal</text>
</svg>
"#
    )
}

fn bar(row: &Row, goal: Goal, number: u32) -> String {
    let (sign, goal) = match goal {
        Goal::AtLeast(least) => ("≥", least),
        Goal::Under(limit) => ("≤", limit),
    };
    let (value, top) = (row.figure.median, ROW_HEIGHT * f64::from(number) + 4.0);
    let length = LONGEST.min(GOAL_LENGTH * value / goal);
    let (colour, verdict) = match row.met {
        Some(true) => ("#4477aa", ""),
        _ => ("#ee7733", ", missed"),
    };
    let what = row.what.replace('&', "&amp;").replace('<', "&lt;");
    let (baseline, label, figure) = (top + 12.0, LEFT - 8.0, LEFT + length.max(GOAL_LENGTH) + 6.0);
    format!(
        r#"<text x="{label}" y="{baseline}" text-anchor="end">{what}</text>
<rect x="{LEFT}" y="{top}" width="{length:.0}" height="16" fill="{colour}"/>
<text x="{figure:.0}" y="{baseline}">{value:.2}× ({sign} {goal}{verdict})</text>
"#
    )
}
