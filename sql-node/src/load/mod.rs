//! `LOAD DATA LOCAL INFILE`: a client's text file becomes the rows of one INSERT.

mod transfer;

pub use self::transfer::{FileOffer, FileRequest, FileWanted, offer_file};
