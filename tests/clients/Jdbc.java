// Drives the database at a JDBC URL, and throws if an answer is wrong. Run it with `java Jdbc.java URL`.

import java.math.BigDecimal;
import java.sql.*;
import java.util.*;

public class Jdbc {
    public static void main(String[] arguments) throws Exception {
        try (Connection connection = DriverManager.getConnection(arguments[0]);
                Statement statement = connection.createStatement()) {
            statement.execute("create table owner (id int auto_increment primary key, name varchar(20) not null unique)");
            statement.execute("""
                create table pet (
                    id bigint unsigned primary key, owner_id int, price decimal(12,3) default 5,
                    tame tinyint(1), born datetime(3), photo blob,
                    constraint owned foreign key (owner_id) references owner (id) on delete cascade
                ) comment 'Animals'""");
            statement.execute("create view tame as select id from pet where tame");
            describeSchema(connection);
            runBatches(connection);
            describeResult(connection);
            statement.setQueryTimeout(1);
            expect(List.of("1"), rows(statement.executeQuery("select sleep(100000) as slept"), "slept"));
        }
        System.out.println("done");
    }

    static void describeSchema(Connection connection) throws SQLException {
        DatabaseMetaData meta = connection.getMetaData();
        String db = connection.getCatalog();
        expect("MySQL 8", meta.getDatabaseProductName() + " " + meta.getDatabaseMajorVersion());
        expect(true, rows(meta.getCatalogs(), "TABLE_CAT").contains(db));
        expect(List.of("owner TABLE ", "pet TABLE Animals", "tame VIEW VIEW"),
                rows(meta.getTables(db, null, "%", null), "TABLE_NAME", "TABLE_TYPE", "REMARKS"));
        expect(List.of("id BIGINT UNSIGNED 20 NO null", "owner_id INT 10 YES null", "price DECIMAL 12 YES 5.000",
                        "tame BIT 3 YES null", "born DATETIME 23 YES null", "photo BLOB 65535 YES null"),
                rows(meta.getColumns(db, null, "pet", "%"),
                        "COLUMN_NAME", "TYPE_NAME", "COLUMN_SIZE", "IS_NULLABLE", "COLUMN_DEF"));
        expect(List.of("id 1"), rows(meta.getPrimaryKeys(db, null, "pet"), "COLUMN_NAME", "KEY_SEQ"));
        expect(List.of("name name", "PRIMARY id"),
                rows(meta.getIndexInfo(db, null, "owner", true, true), "INDEX_NAME", "COLUMN_NAME"));
        String[] key = {"FK_NAME", "FKTABLE_NAME", "FKCOLUMN_NAME", "PKTABLE_NAME", "PKCOLUMN_NAME", "DELETE_RULE"};
        List<String> owned = List.of("owned pet owner_id owner id " + DatabaseMetaData.importedKeyCascade);
        expect(owned, rows(meta.getImportedKeys(db, null, "pet"), key));
        expect(owned, rows(meta.getExportedKeys(db, null, "owner"), key));
        expect(owned, rows(meta.getCrossReference(db, null, "owner", db, null, "pet"), key));
        expect(List.of("id"), rows(meta.getBestRowIdentifier(db, null, "pet", 0, true), "COLUMN_NAME"));
        expect(List.of(), rows(meta.getProcedures(db, null, "%"), "PROCEDURE_NAME"));
        expect(List.of(), rows(meta.getProcedureColumns(db, null, "%", "%"), "COLUMN_NAME"));
        expect(List.of(), rows(meta.getFunctions(db, null, "%"), "FUNCTION_NAME"));
        expect(List.of(), rows(meta.getTablePrivileges(db, null, "%"), "PRIVILEGE"));
        expect(List.of(), rows(meta.getColumnPrivileges(db, null, "pet", "%"), "PRIVILEGE"));
    }

    static void runBatches(Connection connection) throws SQLException {
        int count = 300;
        connection.setAutoCommit(false);
        try (PreparedStatement insert =
                connection.prepareStatement("insert into owner (name) values (?)", Statement.RETURN_GENERATED_KEYS)) {
            for (int number = 0; number < count; number++) {
                insert.setString(1, "主人 '" + number);
                insert.addBatch();
            }
            expect(count, insert.executeBatch().length);
            List<String> keys = rows(insert.getGeneratedKeys(), "insert_id");
            expect(rows(connection.createStatement().executeQuery("select id from owner order by id"), "id"), keys);
            connection.commit();

            for (String name : List.of("new", "主人 '0")) {
                insert.setString(1, name);
                insert.addBatch();
            }
            try {
                insert.executeBatch();
                throw new AssertionError("a duplicate was inserted");
            } catch (BatchUpdateException refused) {
                expect("23000", refused.getSQLState());
            }
            connection.rollback();
        }
        connection.setAutoCommit(true);
        try (PreparedStatement update = connection.prepareStatement("update owner set name = name where id > ?")) {
            update.setInt(1, 0);
            expect(count, update.executeUpdate());
        }
    }

    static void describeResult(Connection connection) throws SQLException {
        List<Object> values = List.of(new BigDecimal("-1.250"), true, Timestamp.valueOf("2024-02-29 01:02:03.456"));
        byte[] photo = {0, -1, '\'', '\\'};
        try (PreparedStatement insert = connection.prepareStatement("insert into pet values (1, 1, ?, ?, ?, ?)")) {
            for (int at = 0; at < values.size(); at++) {
                insert.setObject(at + 1, values.get(at));
            }
            insert.setBinaryStream(4, new java.io.ByteArrayInputStream(photo));
            expect(1, insert.executeUpdate());
        }
        try (PreparedStatement select =
                connection.prepareStatement("select price as cost, tame, born, photo, id from pet p where id = ?")) {
            select.setLong(1, 1);
            ResultSet result = select.executeQuery();
            expect(true, result.next());
            expect(values, List.of(result.getObject(1), result.getObject(2), result.getObject(3)));
            expect(true, Arrays.equals(photo, result.getBytes(4)));
            ResultSetMetaData meta = result.getMetaData();
            expect(List.of(connection.getCatalog(), "pet", "price", "cost", 12, 3, true, false),
                    List.of(meta.getCatalogName(1), meta.getTableName(1), meta.getColumnName(1), meta.getColumnLabel(1),
                            meta.getPrecision(1), meta.getScale(1), meta.isSigned(1), meta.isSigned(5)));
        }
    }

    /** These columns of each row, with spaces between them. */
    static List<String> rows(ResultSet result, String... columns) throws SQLException {
        List<String> rows = new ArrayList<>();
        while (result.next()) {
            StringJoiner row = new StringJoiner(" ");
            for (String column : columns) {
                row.add(result.getString(column));
            }
            rows.add(row.toString());
        }
        return rows;
    }

    static void expect(Object expected, Object found) {
        if (!expected.equals(found)) {
            throw new AssertionError("expected " + expected + ", found " + found);
        }
    }
}
