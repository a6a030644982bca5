loading:
  accounts:
    definition: |-
      CREATE TABLE `accounts` (
        `id` int NOT NULL,
        `n` int DEFAULT NULL,
        `note` varchar(60) DEFAULT NULL,
        PRIMARY KEY (`id`)
      ) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci
    rows:
    - [1, 1, 'untouched loading.accounts #1.']
    - [2, 2, plain]
    - [3, 3, 'untouched loading.accounts #3.']
    - [4, 4, plain]
    - [5, 5, 'untouched loading.accounts #5.']
    - [6, 6, plain]
    - [7, 7, 'untouched loading.accounts #7.']
    - [8, 8, plain]
  authors:
    definition: |-
      CREATE TABLE `authors` (
        `id` int NOT NULL,
        `n` int DEFAULT NULL,
        `note` varchar(60) DEFAULT NULL,
        PRIMARY KEY (`id`)
      ) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci
    rows:
    - [1, 1, 'untouched loading.authors #1.']
    - [2, 2, plain]
    - [3, 3, 'untouched loading.authors #3.']
    - [4, 4, plain]
    - [5, 5, 'untouched loading.authors #5.']
    - [6, 6, plain]
    - [7, 7, 'untouched loading.authors #7.']
    - [8, 8, plain]
  books:
    definition: |-
      CREATE TABLE `books` (
        `id` int NOT NULL,
        `n` int DEFAULT NULL,
        `note` varchar(60) DEFAULT NULL,
        PRIMARY KEY (`id`),
        KEY `to_authors` (`n`),
        CONSTRAINT `to_authors` FOREIGN KEY (`n`) REFERENCES `authors` (`id`) ON DELETE CASCADE ON UPDATE CASCADE
      ) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci
    rows:
    - [1, 1, 'untouched loading.books #1.']
    - [2, 2, plain]
    - [3, 3, 'untouched loading.books #3.']
    - [4, 4, plain]
    - [5, 5, 'untouched loading.books #5.']
    - [6, 6, plain]
    - [7, 7, 'untouched loading.books #7.']
    - [8, 8, plain]
  stock:
    definition: |-
      CREATE TABLE `stock` (
        `shelf` varchar(8) CHARACTER SET latin1 COLLATE latin1_german1_ci NOT NULL,
        `id` int NOT NULL,
        `n` int DEFAULT NULL,
        `note` varchar(60) DEFAULT NULL,
        PRIMARY KEY (`shelf`,`id`)
      ) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci STATS_AUTO_RECALC=0
    rows:
    - [a, 1, 1, 'untouched loading.stock #1.']
    - [a, 2, 2, plain]
    - [a, 3, 3, 'untouched loading.stock #3.']
    - [a, 4, 4, plain]
    - [B, 1, 1, 'untouched loading.stock #21.']
    - [B, 2, 2, plain]
    - [B, 3, 3, 'untouched loading.stock #23.']
    - [B, 4, 4, plain]
  visits:
    definition: |-
      CREATE TABLE `visits` (
        `id` int DEFAULT NULL,
        `n` int DEFAULT NULL,
        `note` varchar(60) DEFAULT NULL
      ) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci
    rows: []
updating:
  invoices:
    definition: |-
      CREATE TABLE `invoices` (
        `id` int NOT NULL,
        `n` int DEFAULT NULL,
        `note` varchar(60) DEFAULT NULL,
        PRIMARY KEY (`id`)
      ) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci
    rows:
    - [1, 1, 'untouched updating.invoices #1.']
    - [2, 2, plain]
    - [3, 3, 'untouched updating.invoices #3.']
    - [4, 4, plain]
    - [5, 5, 'untouched updating.invoices #5.']
    - [6, 6, plain]
    - [7, 7, 'untouched updating.invoices #7.']
    - [8, 8, plain]
  orders:
    definition: |-
      CREATE TABLE `orders` (
        `id` int NOT NULL,
        `n` int DEFAULT NULL,
        `note` varchar(60) DEFAULT NULL,
        PRIMARY KEY (`id`)
      ) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci
    rows:
    - [1, 1, 'untouched updating.orders #1.']
    - [2, 2, plain]
    - [3, 3, 'untouched updating.orders #3.']
    - [4, 4, plain]
    - [5, 5, 'untouched updating.orders #5.']
    - [6, 6, plain]
    - [7, 7, 'untouched updating.orders #7.']
    - [8, 8, plain]
sharding:
  orders:
    definition: |-
      CREATE TABLE `orders` (
        `id` int NOT NULL,
        `n` int DEFAULT NULL,
        `note` varchar(60) DEFAULT NULL,
        PRIMARY KEY (`id`)
      ) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci
    rows:
    - [11, 11, 'untouched sharding.orders_1 #11.']
    - [12, 12, plain]
    - [13, 13, 'untouched sharding.orders_1 #13.']
    - [14, 14, plain]
    - [21, 21, 'untouched sharding.orders_2 #21.']
    - [22, 200, plain]
    - [23, 23, 'untouched sharding.orders_2 #23.']
    - [24, 24, plain]
    - [31, 31, 'untouched sharding.orders_3 #31.']
    - [32, 32, plain]
    - [33, 33, 'untouched sharding.orders_3 #33.']
    - [34, 34, plain]
  payments:
    definition: |-
      CREATE TABLE `payments` (
        `id` int NOT NULL,
        `n` int DEFAULT NULL,
        `note` varchar(60) DEFAULT NULL,
        `fee` int DEFAULT '3',
        PRIMARY KEY (`id`)
      ) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci
    rows:
    - [11, 11, 'untouched sharding.payments_1 #11.', 3]
    - [12, 12, plain, 4]
    - [13, 13, 'untouched sharding.payments_1 #13.', 3]
    - [14, 14, plain, 3]
    - [21, 21, 'untouched sharding.payments_2 #21.', 3]
    - [22, 22, plain, 3]
    - [23, 23, 'untouched sharding.payments_2 #23.', 3]
    - [24, 24, plain, 3]
    - [31, 31, 'untouched sharding.payments_3 #31.', 3]
    - [32, 32, plain, 3]
    - [33, 33, 'untouched sharding.payments_3 #33.', 3]
    - [34, 34, plain, 3]
syncing:
  authors:
    definition: |-
      CREATE TABLE `authors` (
        `id` int NOT NULL,
        `n` int DEFAULT NULL,
        `note` varchar(60) DEFAULT NULL,
        PRIMARY KEY (`id`)
      ) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci
    rows:
    - [1, 1, 'untouched syncing.authors #1.']
    - [2, 2, plain]
    - [3, 3, 'untouched syncing.authors #3.']
    - [4, 4, plain]
    - [5, 5, 'untouched syncing.authors #5.']
    - [6, 6, plain]
    - [7, 7, 'untouched syncing.authors #7.']
    - [8, 8, plain]
  books:
    definition: |-
      CREATE TABLE `books` (
        `id` int NOT NULL,
        `n` int DEFAULT NULL,
        `note` varchar(60) DEFAULT NULL,
        PRIMARY KEY (`id`),
        KEY `to_authors` (`n`),
        CONSTRAINT `to_authors` FOREIGN KEY (`n`) REFERENCES `authors` (`id`) ON DELETE CASCADE ON UPDATE CASCADE
      ) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci
    rows:
    - [1, 1, 'untouched syncing.books #1.']
    - [2, 2, plain]
    - [3, 3, 'untouched syncing.books #3.']
    - [4, 4, plain]
    - [5, 5, 'untouched syncing.books #5.']
    - [6, 6, plain]
    - [7, 7, 'untouched syncing.books #7.']
    - [8, 8, plain]
  cart_items:
    definition: |-
      CREATE TABLE `cart_items` (
        `id` int NOT NULL,
        `n` int DEFAULT NULL,
        `note` varchar(60) DEFAULT NULL,
        `amount` int DEFAULT '1',
        PRIMARY KEY (`id`),
        KEY `to_carts` (`n`),
        CONSTRAINT `to_carts` FOREIGN KEY (`n`) REFERENCES `carts` (`id`) ON DELETE CASCADE ON UPDATE CASCADE
      ) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci
    rows:
    - [1, 1, 'untouched syncing.cart_items #1.', 1]
    - [2, 2, plain, 1]
    - [3, 3, 'untouched syncing.cart_items #3.', 1]
    - [4, 4, plain, 1]
    - [5, 5, 'untouched syncing.cart_items #5.', 1]
    - [6, 6, plain, 1]
    - [7, 7, 'untouched syncing.cart_items #7.', 1]
  carts:
    definition: |-
      CREATE TABLE `carts` (
        `id` int NOT NULL,
        `n` int DEFAULT NULL,
        `note` varchar(60) DEFAULT NULL,
        PRIMARY KEY (`id`)
      ) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci
    rows:
    - [1, 1, 'untouched syncing.carts #1.']
    - [2, 2, plain]
    - [3, 3, 'untouched syncing.carts #3.']
    - [4, 4, plain]
    - [5, 5, 'untouched syncing.carts #5.']
    - [6, 6, plain]
    - [7, 7, 'untouched syncing.carts #7.']
  customers:
    definition: |-
      CREATE TABLE `customers` (
        `id` int NOT NULL,
        `points` int DEFAULT NULL,
        `note` varchar(60) DEFAULT NULL,
        `email` varchar(40) DEFAULT NULL,
        PRIMARY KEY (`id`)
      ) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci
    rows:
    - [1, 1, 'untouched syncing.customers #1.', null]
    - [2, 2, plain, null]
    - [3, 3, 'untouched syncing.customers #3.', null]
    - [4, 4, plain, null]
    - [5, 5, 'untouched syncing.customers #5.', null]
    - [6, 6, plain, null]
    - [7, 7, 'untouched syncing.customers #7.', null]
    - [8, 8, plain, null]
  players:
    definition: |-
      CREATE TABLE `players` (
        `id` int NOT NULL,
        `n` int DEFAULT NULL,
        `note` varchar(60) DEFAULT NULL,
        `shirt` int DEFAULT '7',
        PRIMARY KEY (`id`),
        KEY `to_teams` (`n`),
        CONSTRAINT `to_teams` FOREIGN KEY (`n`) REFERENCES `teams` (`id`) ON DELETE CASCADE ON UPDATE CASCADE
      ) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci
    rows:
    - [1, 1, 'untouched syncing.players #1.', 7]
    - [2, 2, plain, 7]
    - [3, 3, 'untouched syncing.players #3.', 7]
    - [4, 4, plain, 7]
    - [5, 5, 'untouched syncing.players #5.', 7]
    - [6, 6, plain, 7]
    - [7, 7, 'untouched syncing.players #7.', 7]
    - [8, 8, plain, 7]
  products:
    definition: |-
      CREATE TABLE `products` (
        `id` int NOT NULL,
        `n` int DEFAULT NULL,
        `note` varchar(60) DEFAULT NULL,
        PRIMARY KEY (`id`)
      ) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci
    rows:
    - [1, 1, 'untouched syncing.products #1.']
    - [2, 2, plain]
    - [3, 3, 'untouched syncing.products #3.']
    - [4, 4, plain]
    - [5, 5, 'untouched syncing.products #5.']
    - [6, 6, plain]
    - [7, 7, 'untouched syncing.products #7.']
    - [8, 8, plain]
  teams:
    definition: |-
      CREATE TABLE `teams` (
        `id` int NOT NULL,
        `n` int DEFAULT NULL,
        `note` varchar(60) DEFAULT NULL,
        PRIMARY KEY (`id`)
      ) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci
    rows:
    - [1, 1, 'untouched syncing.teams #1.']
    - [2, 2, plain]
    - [3, 3, 'untouched syncing.teams #3.']
    - [4, 4, plain]
    - [5, 5, 'untouched syncing.teams #5.']
    - [6, 6, plain]
    - [7, 7, 'untouched syncing.teams #7.']
    - [8, 8, plain]
  visits:
    definition: |-
      CREATE TABLE `visits` (
        `id` int DEFAULT NULL,
        `n` int DEFAULT NULL,
        `note` varchar(60) DEFAULT NULL
      ) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci
    rows:
    - [1, 1, 'untouched syncing.visits #1.']
    - [2, 2, plain]
    - [3, 3, 'untouched syncing.visits #3.']
    - [4, 4, plain]
    - [5, 5, 'untouched syncing.visits #5.']
    - [6, 6, plain]
    - [7, 7, 'untouched syncing.visits #7.']
    - [8, 8, plain]
