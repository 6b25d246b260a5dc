//! Draws rows so that they line up on a terminal.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

/// A wider cell sticks out, so that one long value does not pad every other row.
const MAX_COLUMN_WIDTH: usize = 1000;

#[derive(Debug, Default)]
pub struct Table {
    pub headings: Vec<Heading>,
    pub rows: Vec<Vec<String>>,
}

#[derive(Debug)]
pub struct Heading {
    pub name: String,
    /// Numbers are aligned on the right.
    pub numeric: bool,
}

impl Table {
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let names: Vec<String> = self.headings.iter().map(|h| h.name.clone()).collect();
        let mut widths = vec![0; names.len()];
        for row in std::iter::once(&names).chain(&self.rows) {
            for (width, cell) in widths.iter_mut().zip(row) {
                let widest = cell_lines(cell).map(|line| line.width()).fold(*width, usize::max);
                *width = widest.min(MAX_COLUMN_WIDTH);
            }
        }
        let rule: String =
            widths.iter().map(|width| format!("+{}", "-".repeat(width + 2))).collect();

        writeln!(out, "{rule}+")?;
        write_row(out, &names, &widths, |_| false)?;
        writeln!(out, "{rule}+")?;
        for row in &self.rows {
            write_row(out, row, &widths, |column| self.headings[column].numeric)?;
        }
        if !self.rows.is_empty() {
            writeln!(out, "{rule}+")?;
        }
        Ok(())
    }

    /// Writes one row with a line for each column.
    pub fn write_vertical(
        &self,
        out: &mut impl Write,
        number: u64,
        row: &[String],
    ) -> io::Result<()> {
        let names: Vec<String> = self.headings.iter().map(|h| harmless(&h.name)).collect();
        let width = names.iter().map(|name| name.width()).max().unwrap_or(0);
        writeln!(out, "{0} {number}. row {0}", "*".repeat(27))?;
        for (name, cell) in names.iter().zip(row) {
            let padding = " ".repeat(width - name.width());
            writeln!(out, "{padding}{name}: {}", harmless_lines(cell))?;
        }
        Ok(())
    }
}

/// A row is as tall as its cell with the most lines.
fn write_row(
    out: &mut impl Write,
    row: &[String],
    widths: &[usize],
    on_right: impl Fn(usize) -> bool,
) -> io::Result<()> {
    let cells: Vec<Vec<String>> = row.iter().map(|cell| cell_lines(cell).collect()).collect();
    for line in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
        for (column, (cell, width)) in cells.iter().zip(widths).enumerate() {
            let text = cell.get(line).map_or("", String::as_str);
            let padding = " ".repeat(width.saturating_sub(text.width()));
            if on_right(column) {
                write!(out, "| {padding}{text} ")?;
            } else {
                write!(out, "| {text}{padding} ")?;
            }
        }
        writeln!(out, "|")?;
    }
    Ok(())
}

fn cell_lines(cell: &str) -> impl Iterator<Item = String> {
    cell.split('\n').map(harmless)
}

/// Spells out control characters, and those that reorder text, so that it cannot drive a terminal.
pub fn harmless(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}' => {
                shown.extend(character.escape_unicode());
            }
            _ if character.is_control() => shown.extend(character.escape_debug()),
            _ => shown.push(character),
        }
    }
    shown
}

/// [`harmless`], but for line breaks.
pub fn harmless_lines(text: &str) -> String {
    cell_lines(text).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_characters_line_breaks_and_control_characters_stay_aligned() {
        let heading = |name: &str, numeric| Heading { name: name.to_owned(), numeric };
        let rows = [["1", "张三"], ["100", "a\nb\t"]];
        let table = Table {
            headings: vec![heading("id", true), heading("n", false)],
            rows: rows.map(|row| row.map(String::from).to_vec()).to_vec(),
        };
        let mut out = Vec::new();
        table.write(&mut out).unwrap();
        let expected = "\
+-----+------+
| id  | n    |
+-----+------+
|   1 | 张三 |
| 100 | a    |
|     | b\\t  |
+-----+------+
";
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }
}
