"""What a server makes of CREATE TABLE and ALTER TABLE, worked out with no server at hand.

It is for a source and a target of different dialects, where neither can try a statement for the
other. Whatever it does not know raises `Problem`, and the table is then copied again.
"""

from dm_operator.mysql.ddl.interpret.reading import Reading
from dm_operator.mysql.ddl.interpret.shown import essence, respelled
from dm_operator.mysql.ddl.interpret.tables import altered, created, unconditional

__all__ = ["Reading", "altered", "created", "essence", "respelled", "unconditional"]
