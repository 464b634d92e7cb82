//! The figures, as a Markdown table and a chart.

use std::fmt::Write;

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[values.len() / 2] + values[(values.len() - 1) / 2]) / 2.0
}

/// Three significant digits, with thousands set apart.
pub fn figure(value: f64) -> String {
    let digits = value.abs().max(0.01).log10().floor() as i32;
    if digits < 3 {
        return format!("{value:.*}", (2 - digits).min(2) as usize);
    }
    let unit = 10_f64.powi(digits - 2);
    let plain = format!("{:.0}", (value / unit).round() * unit);
    let groups: Vec<_> = plain.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

#[derive(Clone, Copy)]
pub enum Target {
    None,
    AtLeast(f64),
    AtMost(f64),
}

impl Target {
    fn judge(self, value: f64, unit: &str) -> String {
        let (words, bound, is_met) = match self {
            Self::None => return String::new(),
            Self::AtLeast(bound) => ("≥", bound, value >= bound),
            Self::AtMost(bound) => ("≤", bound, value <= bound),
        };
        format!("{words} {bound}{unit}{}", if is_met { "" } else { ", **missed**" })
    }
}

#[derive(Default)]
pub struct Report {
    /// A title, and each bar's name and rate.
    charted: Vec<(&'static str, Vec<(&'static str, f64)>)>,
}

impl Report {
    pub fn begin() -> Self {
        println!(
            "| Work | continuum | p99, ms | Beside | Ratio | Target |\n|---|---|---|---|---|---|"
        );
        Self::default()
    }

    pub fn compare(
        &self,
        work: &str,
        (ours, unit, p99): (f64, &str, Option<f64>),
        (name, theirs): (&str, f64),
        target: Target,
    ) {
        let (p99, ratio) = (p99.map(figure).unwrap_or_default(), ours / theirs);
        let [ours, theirs, shown] = [ours, theirs, ratio].map(figure);
        let verdict = target.judge(ratio, "");
        println!(
            "| {work} | {ours}{unit} | {p99} | {name}: {theirs}{unit} | {shown} | {verdict} |"
        );
    }

    pub fn state(&self, work: &str, value: f64, unit: &str, target: Target) {
        println!("| {work} | {}{unit} | | | | {} |", figure(value), target.judge(value, unit));
    }

    pub fn chart(&mut self, title: &'static str, bars: &[(&'static str, f64)]) {
        self.charted.push((title, bars.into()));
    }

    /// Each group has a scale of its own.
    pub fn svg(&self) -> String {
        let (mut body, mut top) = (String::new(), 8);
        for (title, bars) in &self.charted {
            top += 22;
            writeln!(body, r#"<text x="12" y="{top}" font-weight="bold">{title}</text>"#).unwrap();
            let most = bars.iter().map(|bar| bar.1).fold(0.0, f64::max);
            for (name, rate) in bars {
                top += 22;
                let (width, is_ours) =
                    ((rate / most * 400.0).max(1.0), name.starts_with("continuum"));
                let (colour, y, x) =
                    (if is_ours { "#1f6feb" } else { "#9aa4af" }, top - 13, 226.0 + width);
                writeln!(
                    body,
                    r#"<text x="212" y="{top}" text-anchor="end">{name}</text><rect x="220" y="{y}" width="{width:.0}" height="16" fill="{colour}"/><text x="{x:.0}" y="{top}">{}/s</text>"#,
                    figure(*rate)
                )
                .unwrap();
            }
            top += 12;
        }
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"700\" height=\"{}\" font-family=\"sans-serif\" font-size=\"13\" fill=\"#1f2328\">\n\
             <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{body}</svg>\n",
            top + 8
        )
    }
}
