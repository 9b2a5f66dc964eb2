//! The README's picture: a panel of bars for each measure, with the last contender in colour.

use crate::report::count;

const LABELS: usize = 110;
const PANEL: usize = 240;
const LONGEST_BAR: usize = 170;

pub fn draw<const N: usize>(names: [&str; N], panels: &[(&str, [usize; N])]) -> String {
    let (width, height) = (LABELS + PANEL * panels.len(), 44 + 26 * N);
    let top = |row| 36 + 26 * row;
    let mut parts = vec![format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
         font-family='sans-serif' font-size='13'>\n<rect width='100%' height='100%' fill='white'/>"
    )];
    for (row, name) in names.iter().enumerate() {
        let (x, y) = (LABELS - 10, top(row) + 14);
        parts.push(format!("<text x='{x}' y='{y}' text-anchor='end'>{name}</text>"));
    }
    for (index, (title, values)) in panels.iter().enumerate() {
        let (left, most) = (LABELS + PANEL * index, values.iter().copied().fold(1, usize::max));
        parts.push(format!("<text x='{left}' y='22' font-weight='bold'>{title}</text>"));
        for (row, &value) in values.iter().enumerate() {
            let (y, length) = (top(row), (value * LONGEST_BAR / most).max(1));
            let colour = if row == N - 1 { "#2b6cb0" } else { "#999999" };
            parts.push(format!(
                "<rect x='{left}' y='{y}' width='{length}' height='18' fill='{colour}'/>\
                 <text x='{}' y='{}'>{}</text>",
                left + length + 6,
                y + 14,
                count(value)
            ));
        }
    }
    parts.join("\n") + "\n</svg>\n"
}
