//! Markdown tables, and a chart of the rows that have a target.

use std::fmt::Write;

#[derive(Clone, Copy)]
pub enum Target {
    /// Our cost as a multiple of the peer's.
    AtMost(f64),
    /// The peer's cost as a multiple of ours.
    Faster(f64),
    /// The row is only for information.
    Unset,
}

#[derive(Default)]
pub struct Report {
    /// A label, and the peer's cost over ours.
    bars: Vec<(String, f64)>,
}

pub fn heading(title: &str, columns: &[&str]) {
    println!("\n### {title}\n");
    row(columns);
    println!("|{}", "---|".repeat(columns.len()));
}

pub fn row(cells: &[impl AsRef<str>]) {
    println!("| {} |", cells.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(" | "));
}

/// Three significant digits, or all before the point.
pub fn figure(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.log10().floor()).clamp(0.0, 3.0) as usize)
}

pub fn comparisons(title: &str) {
    heading(title, &["Work", "Beside", "Ours", "Theirs", "Result", "Target", "Met"]);
}

pub fn comparison(work: &str, peer: &str, [ours, theirs]: [f64; 2], target: Target) {
    let cost = format!("{:.3}x the cost", ours / theirs);
    let verdict = |met| if met { "yes" } else { "**no**" };
    let (result, goal, met) = match target {
        Target::AtMost(most) => (cost, format!("at most {most}x"), verdict(ours / theirs <= most)),
        Target::Faster(least) => {
            let speed = theirs / ours;
            (format!("{speed:.2}x as fast"), format!("{least}x"), verdict(speed >= least))
        }
        Target::Unset => (cost, String::new(), ""),
    };
    row(&[work, peer, &figure(ours), &figure(theirs), &result, &goal, met]);
}

impl Report {
    /// A comparison that also goes in the chart.
    pub fn headline(&mut self, work: &str, peer: &str, costs: [f64; 2], target: Target) {
        comparison(work, peer, costs, target);
        self.bars.push((format!("{work}, beside {peer}"), costs[1] / costs[0]));
    }

    pub fn chart(&self) -> String {
        const LEFT: f64 = 450.0;
        let scale = 320.0 / self.bars.iter().map(|bar| bar.1).fold(1.0, f64::max);
        let (height, even) = (60 + 22 * self.bars.len(), LEFT + scale);
        let mut svg = format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='830' height='{height}' font-family='sans-serif' font-size='13'>\n\
             <rect width='100%' height='100%' fill='white'/>\n\
             <text x='10' y='22' font-weight='bold'>Speed as a multiple of the peer's (longer is better; the line is 1x)</text>\n"
        );
        for (index, (label, ratio)) in self.bars.iter().enumerate() {
            let (top, width) = (40 + 22 * index, ratio * scale);
            let (baseline, colour) = (top + 13, if *ratio < 1.0 { "#999999" } else { "#2b6cb0" });
            let _ = writeln!(
                svg,
                "<text x='{}' y='{baseline}' text-anchor='end'>{label}</text>\
                 <rect x='{LEFT}' y='{top}' width='{width:.0}' height='16' fill='{colour}'/>\
                 <text x='{:.0}' y='{baseline}'>{ratio:.2}x</text>",
                LEFT - 8.0,
                (LEFT + width).max(even) + 6.0
            );
        }
        svg + &format!("<path d='M{even:.0} 34V{}' stroke='black'/>\n</svg>\n", height - 16)
    }
}
