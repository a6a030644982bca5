"""The small application that the guides move: two tables, a view, a trigger and an account."""

from dm_operator.sandbox.mysql import MySQLServer

_STATEMENTS = (
    "CREATE DATABASE blog",
    "USE blog",
    "CREATE TABLE authors (id INT AUTO_INCREMENT PRIMARY KEY, name VARCHAR(40), "
    "email VARCHAR(80), posts INT NOT NULL DEFAULT 0)",
    "CREATE TABLE posts (id INT AUTO_INCREMENT PRIMARY KEY, author INT NOT NULL, "
    "title VARCHAR(80), state ENUM('draft', 'published') NOT NULL DEFAULT 'draft', "
    "FOREIGN KEY (author) REFERENCES authors (id) ON DELETE CASCADE)",
    "CREATE VIEW published AS SELECT id, title FROM posts WHERE state = 'published'",
    "CREATE TRIGGER counted AFTER INSERT ON posts FOR EACH ROW "
    "UPDATE authors SET posts = posts + 1 WHERE id = NEW.author",
    "INSERT authors (name, email) VALUES ('staff', 'staff@example.com'), ('guest', NULL)",
    "INSERT posts (author, title, state) "
    "VALUES (1, 'Hello', 'published'), (1, 'Plans', 'draft'), (2, 'Thanks', 'published')",
    "CREATE USER blog IDENTIFIED BY RANDOM PASSWORD",
    "GRANT SELECT, INSERT, UPDATE, DELETE ON blog.* TO blog",
)


def seed(source: MySQLServer) -> None:
    with source.connect() as db:
        for statement in _STATEMENTS:
            db.execute(statement)
