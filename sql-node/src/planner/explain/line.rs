//! One row of EXPLAIN, drawn with those below it as a tree.

use super::Execution;

/// Longer operator info is cut: an IN list can run to megabytes.
const MAX_INFO_CHARS: usize = 2000;

#[derive(Default)]
pub(super) struct Line {
    pub id: String,
    pub estimated_rows: f64,
    pub in_cop: bool,
    pub object: String,
    pub info: String,
    /// Present in EXPLAIN ANALYZE.
    pub execution: Option<Execution>,
    /// The rows of a cop step were not counted.
    pub uncounted: bool,
    pub inputs: Vec<Line>,
}

impl Line {
    pub fn render(self, branch: &str, indent: &str, rows: &mut Vec<Vec<String>>) {
        let Self { id, estimated_rows, in_cop, object, mut info, execution, uncounted, inputs } =
            self;
        if let Some((end, _)) = info.char_indices().nth(MAX_INFO_CHARS) {
            info.replace_range(end.., "...");
        }
        let (id, estimate) = (format!("{branch}{id}"), format!("{estimated_rows:.2}"));
        let task = if in_cop { "cop[kv]" } else { "root" }.to_owned();
        rows.push(match execution {
            None => vec![id, estimate, task, object, info],
            Some(Execution { rows, info: timing, memory, disk, cop_rows: _ }) => {
                let actual = if uncounted { "N/A".to_owned() } else { rows.to_string() };
                vec![id, estimate, actual, task, object, timing, info, size(memory), size(disk)]
            }
        });
        let count = inputs.len();
        for (position, input) in inputs.into_iter().enumerate() {
            let (branch, rail) =
                if position + 1 == count { ("└─", "  ") } else { ("├─", "│ ") };
            input.render(&format!("{indent}{branch}"), &format!("{indent}{rail}"), rows);
        }
    }
}

fn size(bytes: Option<u64>) -> String {
    match bytes {
        None => "N/A".to_owned(),
        Some(bytes @ ..1024) => format!("{bytes} Bytes"),
        Some(bytes @ ..1_048_576) => format!("{:.1} KB", bytes as f64 / 1024.0),
        Some(bytes) => format!("{:.1} MB", bytes as f64 / 1_048_576.0),
    }
}
