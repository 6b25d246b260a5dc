//! `copra demo`: cuts a large table into pages and updates one, on a three-replica playground.

use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};
use std::net::TcpListener;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use tokio_util::sync::CancellationToken;

use crate::args::{self, ClientPorts, DemoArgs, HttpPort, PlaygroundArgs, StorageArgs};
use crate::client::{Client, ClientArgs};
use crate::dashboard;
use crate::playground::Playground;
use crate::shell::{self, Connection, Printer, Style};

const PAGES: u32 = 40;
const ROWS_PER_INSERT: u32 = 5_000;
const LOADERS: usize = 4;
const SURNAMES: [char; 10] = ['王', '李', '张', '刘', '陈', '杨', '黄', '赵', '吴', '周'];
const GIVEN_NAMES: [&str; 13] =
    ["伟", "芳", "娜", "敏", "静", "强", "磊", "秀英", "建华", "志明", "海燕", "晓东", "婷婷"];

const CREATE_TABLE: &str = "\
create table tmp_loan (
  serialno int(11) not null primary key,
  name varchar(40) not null default '',
  businesssum int(10) not null default 0
)";
const TOTALS: &str = "select count(1), sum(businesssum) from tmp_loan";

pub async fn run(args: DemoArgs, stop: CancellationToken) -> Result<()> {
    let mut playground = Playground::new(None)?;
    let result = tokio::select! {
        result = present(&mut playground, args) => result,
        () = stop.cancelled() => Ok(()),
    };
    playground.stop().await;
    result
}

async fn present(playground: &mut Playground, args: DemoArgs) -> Result<()> {
    let options = PlaygroundArgs {
        kv_nodes: 3,
        log_format: Default::default(),
        data_dir: None,
        clients: ClientPorts {
            mysql_addr: args.mysql_addr.unwrap_or_else(|| unless_taken(args::MYSQL_ADDR)),
            grpc_addr: args.grpc_addr.unwrap_or_else(|| unless_taken(args::GRPC_ADDR)),
            max_connections: args::DEFAULT_MAX_CONNECTIONS,
        },
        http: HttpPort { http_addr: args::ANY_PORT.to_owned() },
        storage: StorageArgs::default(),
        security: args.security,
        root_password: Default::default(),
    };
    let show = async {
        say("Starting a coordinator, three KV nodes and a SQL node.")?;
        let sql_node = playground.start(&options).await?;
        let (mysql_addr, grpc_addr) = (sql_node.addr("mysql")?, sql_node.addr("grpc")?);
        let url = dashboard::url(sql_node.addr("http")?.parse()?, false);
        say(&format!("The dashboard is at {url}\n"))?;
        let mut connection =
            Connection::open(ClientArgs::at(&grpc_addr).connect().await?, None).await?;
        paging_example(&mut connection, args.rows).await?;
        anyhow::Ok((connection, mysql_addr, grpc_addr, url))
    };
    let (connection, mysql_addr, grpc_addr, url) = tokio::select! {
        shown = show => shown?,
        _ = tokio::signal::ctrl_c() => bail!("interrupted"),
    };

    if !io::stdin().is_terminal() {
        return Ok(());
    }
    let (host, port) = mysql_addr.rsplit_once(':').context("the MySQL address has no port")?;
    say("The cluster runs until you leave this shell. Other clients can reach it with:")?;
    say(&format!("  mysql -h {host} -P {port} -u root test"))?;
    say(&format!("  copra sql --addr {grpc_addr}"))?;
    say(&format!("Its dashboard is at {url}\n"))?;
    shell::interact(connection, Style::default()).await
}

/// The demo should start even beside another server.
fn unless_taken(addr: &str) -> String {
    if TcpListener::bind(addr).is_ok() { addr } else { args::ANY_PORT }.to_owned()
}

async fn paging_example(connection: &mut Connection, rows: u32) -> Result<()> {
    show(connection, CREATE_TABLE).await?;
    let started = Instant::now();
    load(connection.client(), rows).await?;
    let seconds = started.elapsed().as_secs_f64();
    say(&format!("Loaded {rows} rows on to three replicas in {seconds:.1} sec.\n"))?;

    say("-- The KV nodes scan and aggregate (cop[kv]); only partial sums cross the network.")?;
    show(connection, &format!("explain {TOTALS}")).await?;
    show(connection, TOTALS).await?;

    say("-- Cut the table into pages. The scan reads one column, in key order, so nothing sorts.")?;
    // 50,000 rows at full size.
    let page_size = match rows.div_ceil(PAGES) {
        small @ ..1_000 => small,
        large => large.next_multiple_of(1_000),
    };
    let paging = format!(
        "select min(t.serialno) as start_key, max(t.serialno) as end_key, count(*) as page_size\n\
         from (select *, row_number () over (order by serialno) as row_num from tmp_loan) t\n\
         group by floor((t.row_num - 1) / {page_size}) order by start_key"
    );
    show(connection, &format!("explain {paging}")).await?;
    let pages = show(connection, &paging).await?;

    say("-- A page is a range of keys, and its update is one transaction.")?;
    let Some([start, end, _]) = pages.first().map(Vec::as_slice) else {
        bail!("the paging query found no pages");
    };
    let page = format!("where serialno between {start} and {end}");
    show(connection, &format!("explain select serialno from tmp_loan {page}")).await?;
    show(connection, &format!("update tmp_loan set businesssum = 6666 {page}")).await?;
    show(connection, TOTALS).await?;
    Ok(())
}

async fn show(connection: &mut Connection, sql: &str) -> Result<Vec<Vec<String>>> {
    say(&format!(
        "{}{};",
        shell::PROMPT,
        sql.replace('\n', &format!("\n{}", shell::CONTINUATION))
    ))?;
    let started = Instant::now();
    let answer = connection.run(sql).await?;
    let elapsed = started.elapsed();
    let mut printer = Printer::new(Style { timing: true, ..Style::default() });
    if !answer.columns.is_empty() {
        printer.columns(&answer.columns)?;
    }
    answer.rows.iter().try_for_each(|row| printer.row(row))?;
    printer.finish(&answer.summary, elapsed)?;
    Ok(answer.rows.iter().map(shell::texts).collect())
}

/// Unlike `println!`, fails without a panic when the reader of a pipe has gone.
fn say(line: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{line}")
}

async fn load(client: Client, rows: u32) -> Result<()> {
    let next_row = AtomicU32::new(0);
    let on_terminal = io::stderr().is_terminal();
    let loader = async || {
        let mut connection = Connection::open(client.clone(), None).await?;
        loop {
            let first = next_row.fetch_add(ROWS_PER_INSERT, Ordering::Relaxed);
            if first >= rows {
                return anyhow::Ok(());
            }
            if on_terminal {
                eprint!("\rLoading row {first} of {rows}");
            }
            connection.run(&insert(first..rows.min(first + ROWS_PER_INSERT))).await?;
        }
    };
    futures::future::try_join_all((0..LOADERS).map(|_| loader())).await?;
    if on_terminal {
        eprint!("\r\x1b[K");
    }
    Ok(())
}

fn insert(rows: Range<u32>) -> String {
    let mut sql = String::from("insert into tmp_loan values ");
    for row in rows {
        // Gaps in the keys are why pages cannot be cut by arithmetic.
        let serialno = 200_000_000 + row + row / 7 + row / 1_000 * 13;
        let mixed = row.wrapping_mul(2_654_435_761) as usize >> 8;
        let surname = SURNAMES[mixed % SURNAMES.len()];
        let given_name = GIVEN_NAMES[mixed % GIVEN_NAMES.len()];
        let amount = 1_000 + mixed % 9_000;
        write!(sql, "({serialno},'{surname}{given_name}',{amount}),").expect("a String grows");
    }
    sql.pop();
    sql
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_taken_port_gives_way_to_any_free_one() {
        let occupant = TcpListener::bind(args::ANY_PORT).unwrap();
        assert_eq!(unless_taken(&occupant.local_addr().unwrap().to_string()), args::ANY_PORT);
    }
}
