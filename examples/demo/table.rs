//! Finding the keys in a text trace, which may be a list or a table such as CSV.

use anyhow::{Context, Result, bail, ensure};
use csv::{ReaderBuilder, StringRecord, Trim};

const DELIMITERS: [u8; 3] = *b",;\t";
const HINT: &str =
    "set TRACE_COLUMN to its heading or number, or to \"line\" if each line is one key";

/// `column` is a heading, a number from 1, or `line`. Without it a table needs a column headed `key`.
pub fn keys(text: &str, column: Option<&str>, limit: usize) -> Result<Vec<String>> {
    let column = column.map(str::trim);
    let lines = text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
    let first = lines.clone().next().unwrap_or_default();
    let uses = |delimiter: &u8| first.bytes().filter(|byte| byte == delimiter).count();
    let delimiter = DELIMITERS.into_iter().max_by_key(uses).expect("three delimiters");
    let is_list = uses(&delimiter) == 0 && !first.trim_matches('"').eq_ignore_ascii_case("key");
    if column.map_or(is_list, |column| column.eq_ignore_ascii_case("line")) {
        return Ok(lines.take(limit).map(String::from).collect());
    }

    let mut reader = ReaderBuilder::new();
    reader.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
    let rows = reader.from_reader(text.as_bytes()).into_records();
    let mut rows =
        rows.filter(|row| !row.as_ref().is_ok_and(|row| row.as_slice().is_empty())).peekable();
    let Some(Ok(head)) = rows.peek() else { bail!("the file holds no keys") };
    let (index, is_heading) = find(head, column)?;
    let key = |row: csv::Result<StringRecord>| {
        let row = row?;
        let line = row.position().map_or(0, csv::Position::line);
        let key = row.get(index).filter(|key| !key.is_empty());
        Ok(key.with_context(|| format!("line {line} has no key in column {}", index + 1))?.into())
    };
    rows.skip(is_heading.into()).take(limit).map(key).collect()
}

/// The key's column, and whether the first row is a heading.
fn find(first: &StringRecord, column: Option<&str>) -> Result<(usize, bool)> {
    let is_named = |name: &str, field: &str| field.trim_matches('"').eq_ignore_ascii_case(name);
    if let Some(number) = column.and_then(|column| column.parse::<usize>().ok()) {
        ensure!((1..=first.len()).contains(&number), "TRACE_COLUMN must be 1 to {}", first.len());
        return Ok((number - 1, is_named("key", &first[number - 1])));
    }
    let (name, fields) = (column.unwrap_or("key"), first.iter().collect::<Vec<_>>());
    match (0..fields.len()).filter(|&index| is_named(name, fields[index])).collect::<Vec<_>>()[..] {
        [index] => Ok((index, true)),
        [] => bail!("this is a table, but no column of {fields:?} is headed {name:?}: {HINT}"),
        _ => bail!("several columns are headed {name:?}: {HINT}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_column_is_read_however_the_table_is_written() {
        for (text, column) in [
            ("time,key,size\n1,a,9\n2,b c,9\n3,a,7\n", None),
            ("\"Time\";\" KEY \"\r\n1,5;a\r\n\r\n2,5;\"b c\"\r\n3,5; a\r\n;\r\n", None),
            ("key\top\na\tget\nb c\tset\na\tget", None),
            ("time, key\r1, a\r2, b c\r3, a\r", None),
            ("key\na\nb c\na\n", None),
            ("time,id\n1,a\n2,b c\n3,a\n", Some(" ID ")),
            ("1,a,9\n2,b c,9\n3,a,7\n", Some("2")),
            ("time,key\n1,a\n2,b c\n3,a\n", Some("2")),
        ] {
            assert_eq!(keys(text, column, 99).unwrap(), ["a", "b c", "a"], "{text:?}");
            assert_eq!(keys(text, column, 1).unwrap(), ["a"], "{text:?}");
        }
        assert_eq!(keys("a,b\nc,d\n", Some("line"), 99).unwrap(), ["a,b", "c,d"]);
    }

    #[test]
    fn a_table_whose_key_is_in_doubt_is_refused() {
        for (text, column, cause) in [
            ("1,a,9\n2,b,9\n", None, "TRACE_COLUMN"),
            ("time,id\n1,a\n", Some("name"), "headed \"name\""),
            ("key,key\n1,a\n", None, "several columns"),
            ("1,a\n", Some("3"), "1 to 2"),
            ("1,a\n", Some("0"), "1 to 2"),
            ("time,key\n1,a\n2\n", None, "line 3 has no key"),
        ] {
            let error = keys(text, column, 99).unwrap_err().to_string();
            assert!(error.contains(cause), "{text:?}: {error}");
        }
    }
}
