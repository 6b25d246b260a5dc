//! Finds the data pages within a Parquet column chunk, here called *blocks*. Each decodes alone, so
//! a read of a few rows need not decode a long column.
//!
//! The Parquet writer tells where they lie only when the file is closed, which is too late for the
//! index. Each begins with a short header in Thrift's compact protocol, which says enough.

use super::format::Block;

/// In a page header.
const COMPRESSED_BYTES_FIELD: u8 = 3;
const DATA_PAGE_V2_FIELD: u8 = 8;
/// In the struct of that last field.
const ROWS_FIELD: u8 = 3;

/// The blocks of a chunk of so many rows. Empty if it has only one, or any that is not a plain
/// version 2 data page.
pub(super) fn find(mut chunk: &[u8], rows: usize) -> Vec<Block> {
    let mut blocks = Vec::new();
    while !chunk.is_empty() {
        let Some(block) = take_block(&mut chunk) else { return Vec::new() };
        blocks.push(block);
    }
    let is_complete = blocks.iter().map(|block| block.rows as usize).sum::<usize>() == rows;
    if blocks.len() > 1 && is_complete { blocks } else { Vec::new() }
}

fn take_block(chunk: &mut &[u8]) -> Option<Block> {
    let (mut rest, mut body_bytes, mut rows) = (*chunk, None, None);
    read_struct(&mut rest, None, &mut |parent, field, value| match (parent, field) {
        (None, COMPRESSED_BYTES_FIELD) => body_bytes = Some(value),
        (Some(DATA_PAGE_V2_FIELD), ROWS_FIELD) => rows = Some(value),
        _ => {}
    })?;
    let len = chunk.len() - rest.len() + body_bytes? as usize;
    let checksum = crc32fast::hash(chunk.split_off(..len)?);
    Some(Block { rows: rows?, len: len.try_into().ok()?, checksum })
}

/// Visits the 32-bit integers of a struct and of those directly within it.
fn read_struct(
    bytes: &mut &[u8],
    parent: Option<u8>,
    visit: &mut dyn FnMut(Option<u8>, u8, u32),
) -> Option<()> {
    const TRUE: u8 = 1;
    const FALSE: u8 = 2;
    const I32: u8 = 5;
    const STRUCT: u8 = 12;
    let mut field = 0_u8;
    loop {
        let head = *bytes.split_off_first()?;
        if head == 0 {
            return Some(());
        }
        field = field.checked_add(Some(head >> 4).filter(|step| *step > 0)?)?;
        match head & 15 {
            TRUE | FALSE => {}
            I32 => {
                let zigzag = prost::encoding::decode_varint(bytes).ok()?;
                visit(parent, field, (zigzag >> 1).try_into().ok()?);
            }
            STRUCT if parent.is_none() => read_struct(bytes, Some(field), visit)?,
            _ => return None,
        }
    }
}
