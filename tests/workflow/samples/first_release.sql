-- The store as commit 723ae07 wrote it, for charge.py with no service and for the service mail.
BEGIN TRANSACTION;
CREATE TABLE session_watchdog_schema (version INTEGER NOT NULL);
INSERT INTO "session_watchdog_schema" VALUES(1);
CREATE TABLE session_watchdog_sessions (
        namespace TEXT NOT NULL, service TEXT NOT NULL, session TEXT NOT NULL, run TEXT NOT NULL,
        opened_at DOUBLE PRECISION NOT NULL, used_at DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (namespace, service, session));
INSERT INTO "session_watchdog_sessions" VALUES('default','charge','order-1','75e3823dc091c40c-1',1.79859388560536146168e+09,1.79859388568884515763e+09);
INSERT INTO "session_watchdog_sessions" VALUES('default','charge','order-2','75e3823dc091c40c-2',1.7985938857065439224e+09,1.79859388572493243216e+09);
INSERT INTO "session_watchdog_sessions" VALUES('default','mail','order-2','e192fdd720e43ea2-1',1.79859388573097276689e+09,1.79859388573919463157e+09);
INSERT INTO "session_watchdog_sessions" VALUES('default','mail','letter-1','e192fdd720e43ea2-2',1.79859388574129962917e+09,1.79859388574911236756e+09);
CREATE TABLE session_watchdog_stages (
        namespace TEXT NOT NULL, service TEXT NOT NULL, session TEXT NOT NULL, stage TEXT NOT NULL, idempotency_key TEXT NOT NULL, attempts INTEGER NOT NULL,
        updated_at DOUBLE PRECISION NOT NULL, result TEXT,
        PRIMARY KEY (namespace, service, session, stage),
        FOREIGN KEY (namespace, service, session) REFERENCES session_watchdog_sessions ON DELETE CASCADE);
INSERT INTO "session_watchdog_stages" VALUES('default','charge','order-1','charge','a994bdc2012aaa5cf0d120437d620e3b',1,1.79859388565708374976e+09,'"charge: order-1"');
INSERT INTO "session_watchdog_stages" VALUES('default','charge','order-1','ship','13ac8aeb2886ddf43d2a91a8b4932dc0',1,1.79859388568905615799e+09,NULL);
INSERT INTO "session_watchdog_stages" VALUES('default','charge','order-2','charge','bafe34565d4d27b530c9715974ef96a1',1,1.79859388572117376327e+09,'"charge: order-2"');
INSERT INTO "session_watchdog_stages" VALUES('default','charge','order-2','ship','3ff5f4f6d43e7760a0e762fede414b32',1,1.79859388572507047652e+09,NULL);
INSERT INTO "session_watchdog_stages" VALUES('default','mail','order-2','charge','bd58b983790e33f7ba1ebbbc1b9cfaaa',1,1.79859388573597216609e+09,'"mail: order-2"');
INSERT INTO "session_watchdog_stages" VALUES('default','mail','order-2','ship','0a1ab313425e63b2f66673605200b846',1,1.79859388573932886122e+09,NULL);
INSERT INTO "session_watchdog_stages" VALUES('default','mail','letter-1','charge','3e91d22f2471b2f2618ec76334c27354',1,1.79859388574572896953e+09,'"mail: letter-1"');
INSERT INTO "session_watchdog_stages" VALUES('default','mail','letter-1','ship','88ebe7abc5bf4a7ad8c84ae3193efd00',1,1.79859388574924588199e+09,NULL);
COMMIT;
