//! Draws a result as a table whose columns line up on a terminal.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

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
                *width = cell_lines(cell).map(|line| line.width()).fold(*width, usize::max);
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
            let padding = " ".repeat(width - text.width());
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

/// Control characters are spelled out, so that stored text cannot drive the terminal.
fn cell_lines(cell: &str) -> impl Iterator<Item = String> {
    cell.split('\n').map(|line| {
        let mut shown = String::with_capacity(line.len());
        for character in line.chars() {
            if character.is_control() {
                shown.extend(character.escape_debug());
            } else {
                shown.push(character);
            }
        }
        shown
    })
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
