//! `LOAD DATA LOCAL INFILE`: a client's text file becomes the rows of one INSERT.
//!
//! The file arrives in parts (`transfer`), is cut into fields (`reader`, `scanner`) and converted
//! for the table (`mapping`). Each step pulls from the one before, so memory does not grow with
//! the file, and the INSERT makes the whole atomic.

pub(crate) mod mapping;
pub(crate) mod reader;
pub(crate) mod scanner;
pub(crate) mod syntax;
mod transfer;

pub use self::transfer::{FileOffer, FileRequest, FileWanted, offer_file};
