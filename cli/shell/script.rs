//! Cuts typed or piped text into statements, in one pass however it is divided into lines.

/// Semicolons end statements only outside quotes and comments.
#[derive(Default)]
pub struct Splitter {
    statement: String,
    /// Whether `statement` holds anything but space and plain comments.
    has_code: bool,
    context: Context,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Context {
    #[default]
    Code,
    Quoted(char),
    BlockComment,
}

impl Splitter {
    /// Takes the next line, without its line ending, and returns the statements it completes.
    pub fn push_line(&mut self, line: &str) -> Vec<String> {
        let mut complete = Vec::new();
        let mut rest = line;
        while let Some(first) = rest.chars().next() {
            if self.context == Context::Code && first == ';' {
                complete.extend(self.finish());
                rest = &rest[1..];
            } else {
                let (token, after) = rest.split_at(self.advance(first, rest));
                self.statement.push_str(token);
                rest = after;
            }
        }
        if self.is_idle() {
            self.statement.clear();
        } else {
            self.statement.push('\n');
        }
        complete
    }

    /// Moves over the start of `rest` and returns how many bytes that was.
    fn advance(&mut self, first: char, rest: &str) -> usize {
        match self.context {
            Context::Code if starts_line_comment(rest) => return rest.len(),
            Context::Code if rest.starts_with("/*") => {
                // The server runs what is inside `/*! ... */`.
                self.has_code |= rest.starts_with("/*!");
                self.context = Context::BlockComment;
                return 2;
            }
            Context::Code => {
                self.has_code |= !first.is_whitespace();
                if matches!(first, '\'' | '"' | '`') {
                    self.context = Context::Quoted(first);
                }
            }
            Context::Quoted(quote) if first == '\\' && quote != '`' => {
                return rest.chars().take(2).map(char::len_utf8).sum();
            }
            Context::Quoted(quote) if first == quote => self.context = Context::Code,
            Context::BlockComment if rest.starts_with("*/") => {
                self.context = Context::Code;
                return 2;
            }
            Context::Quoted(_) | Context::BlockComment => {}
        }
        first.len_utf8()
    }

    /// Whether the next line starts a statement.
    pub fn is_idle(&self) -> bool {
        !self.has_code && self.context == Context::Code
    }

    /// Takes what has been gathered, as the end of the input does.
    pub fn finish(&mut self) -> Option<String> {
        let gathered = std::mem::take(self);
        (!gathered.is_idle()).then(|| gathered.statement.trim().to_owned())
    }
}

fn starts_line_comment(text: &str) -> bool {
    let after_dashes = text.strip_prefix("--");
    text.starts_with('#')
        || after_dashes.is_some_and(|rest| rest.chars().next().is_none_or(char::is_whitespace))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(script: &str) -> Vec<String> {
        let mut splitter = Splitter::default();
        let mut statements: Vec<_> = script.lines().flat_map(|l| splitter.push_line(l)).collect();
        statements.extend(splitter.finish());
        statements
    }

    #[test]
    fn semicolons_end_statements() {
        assert_eq!(split("a; b\nc;; d"), ["a", "b\nc", "d"]);
    }

    #[test]
    fn quotes_hide_semicolons() {
        for statement in [r"a 'x;\';''y'", "a \"x;\n;\"", r"a `x;\`", r"a '\张;'"] {
            assert_eq!(split(&format!("{statement}; b")), [statement, "b"]);
        }
    }

    #[test]
    fn comments_hide_semicolons_and_quotes() {
        assert_eq!(split("-- it's;\na /* ;'\n */ b; # c;\n"), ["a /* ;'\n */ b"]);
        assert_eq!(split("a 1--1; /* only */; /*!40101 b */;"), ["a 1--1", "/*!40101 b */"]);
    }

    #[test]
    fn an_unfinished_comment_goes_to_the_server_to_be_refused() {
        assert_eq!(split("/* a; b;"), ["/* a; b;"]);
    }
}
