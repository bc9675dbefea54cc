PRAGMA application_id = 1380076337;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE counters (
        tenant TEXT, key TEXT, used INTEGER, held INTEGER, expires REAL, PRIMARY KEY (tenant, key));
INSERT INTO "counters" VALUES('default','[1798761600,"team","month",{"label.team":"research"}]',23309000,0,1798848000.0);
CREATE TABLE holds (
        tenant TEXT, key TEXT, trajectory TEXT, amount INTEGER, counters TEXT, check_at REAL,
        PRIMARY KEY (tenant, key));
CREATE TABLE ledger (
        tenant TEXT, day TEXT, account TEXT,
        cost INTEGER, estimated INTEGER, calls INTEGER, input INTEGER, output INTEGER, expires REAL,
        PRIMARY KEY (tenant, day, account));
INSERT INTO "ledger" VALUES('default','2026-12-25','["test",{"team":"research"},"test-model",""]',3309000,0,6,503,120,2113603200.0);
INSERT INTO "ledger" VALUES('default','2026-12-25','["test",{"team":"research"},"","call_external_api"]',20000000,0,1,0,0,2113603200.0);
CREATE TABLE notes (number INTEGER PRIMARY KEY, tenant TEXT, key TEXT, value TEXT, expires REAL);
CREATE TABLE posted (tenant TEXT, trajectory TEXT, id TEXT, expires REAL, PRIMARY KEY (tenant, trajectory, id));
INSERT INTO "posted" VALUES('default','run-1','0f27a76235a78f7d',2.11357392031197190282e+09);
INSERT INTO "posted" VALUES('default','run-1','2e45d6358ea0fda9',2.11357392031826663014e+09);
INSERT INTO "posted" VALUES('default','run-1','8a08c0ce2a831aa5.0',2.11357392035649681088e+09);
INSERT INTO "posted" VALUES('default','stopped','33f2a8e9a13d190b',2.11357392036790466298e+09);
INSERT INTO "posted" VALUES('default','stopped','e23fce0c822de02a',2.11357392037473869328e+09);
INSERT INTO "posted" VALUES('default','stopped','b70583555881aa09',2.11357392038091564177e+09);
INSERT INTO "posted" VALUES('default','stopped','2320e783e6d0f442',2.11357392038678884495e+09);
CREATE TABLE records (
        trajectory INTEGER NOT NULL REFERENCES trajectories ON DELETE CASCADE,
        position INTEGER NOT NULL, token TEXT NOT NULL, data BLOB NOT NULL, PRIMARY KEY (trajectory, position));
INSERT INTO "records" VALUES(1,0,'9f70da1de0c0f909',CAST('{"format":1,"at":1798210320.304457,"events":[{"type":"opened","policy":"test","labels":{"team":"research"}},{"type":"announced","prompt":"13e2cd4e622be46e1a89f1a6","text":"[runbrake] budgets: this task may use at most 4 steps (model calls); 1 USD; search_web: 0 calls. Plan to finish within them."},{"type":"step_admitted","step":"0f27a76235a78f7d","model":"test-model","hold":{"input":898,"output":2000},"hold_cost":32694000,"lease":30,"budgets":["[1798761600,\"team\",\"month\",{\"label.team\":\"research\"}]"]}]}' AS BLOB));
INSERT INTO "records" VALUES(1,1,'67e5a168c44f8199',CAST('{"format":1,"at":1798210320.3112843,"events":[{"type":"step_settled","step":"0f27a76235a78f7d","usage":{"input":91,"output":20},"cost":573000,"model":"test-model","budgets":["[1798761600,\"team\",\"month\",{\"label.team\":\"research\"}]"],"marks":["219:593008259"]}]}' AS BLOB));
INSERT INTO "records" VALUES(1,2,'26416e7805c509a8',CAST('{"format":1,"at":1798210320.3127437,"events":[{"type":"call_refused","code":"budget_exceeded","observation":"[runbrake] budget_exceeded: search_web was not run: this tool is not allowed here (limit 0 calls, used 0). You can answer with what you have, try something else, or say that the task cannot be done.","tool":"search_web","fingerprint":"8798f9104c62f41de776641e","arguments":"{}"}]}' AS BLOB));
INSERT INTO "records" VALUES(1,3,'7de4b28e9c80f6f6',CAST('{"format":1,"at":1798210320.3138056,"events":[{"type":"step_admitted","step":"2e45d6358ea0fda9","model":"test-model","reask":true,"hold":{"input":573,"output":2000},"hold_cost":31719000,"lease":30,"budgets":["[1798761600,\"team\",\"month\",{\"label.team\":\"research\"}]"]}]}' AS BLOB));
INSERT INTO "records" VALUES(1,4,'dcc5b3aeb327fdd0',CAST('{"format":1,"at":1798210320.317122,"events":[{"type":"step_settled","step":"2e45d6358ea0fda9","usage":{"input":204,"output":20},"cost":912000,"model":"test-model","budgets":["[1798761600,\"team\",\"month\",{\"label.team\":\"research\"}]"],"marks":["701:3630512867"]},{"type":"history_edited","anchor":{"turn":"9aaa9b258d04e4d7f1fb53a8","previous":"13e2cd4e622be46e1a89f1a6","occurrence":0},"position":1,"hidden":["{\"role\":\"assistant\",\"content\":[{\"type\":\"thinking\",\"thinking\":\"Hm.\",\"signature\":\"fda60d0feb584f6dca14c9611ea078b6.\"},{\"type\":\"tool_use\",\"id\":\"call_1\",\"name\":\"search_web\",\"input\":{}}]}","{\"role\":\"user\",\"content\":[{\"type\":\"tool_result\",\"tool_use_id\":\"call_1\",\"content\":\"[runbrake] budget_exceeded: search_web was not run: this tool is not allowed here (limit 0 calls, used 0). You can answer with what you have, try something else, or say that the task cannot be done.\",\"is_error\":true}]}"],"turn":"{\"role\":\"assistant\",\"content\":[{\"type\":\"thinking\",\"thinking\":\"So.\",\"signature\":\"3b75311795643da60325e915347f48ad.fda60d0feb584f6dca14c9611ea078b6\"},{\"type\":\"text\",\"text\":\"Done.\"}]}","thinking":true},{"type":"answered"}]}' AS BLOB));
INSERT INTO "records" VALUES(1,5,'ba95f8f91c09c848',CAST('{"format":1,"at":1798210320.3549397,"events":[{"type":"call_granted","grant":"8a08c0ce2a831aa5.0","cost":20000000,"budgets":["[1798761600,\"team\",\"month\",{\"label.team\":\"research\"}]"],"tool":"call_external_api","fingerprint":"fb808b4e8a97323dae59af53","at_endpoint":true,"arguments":"POST #5e246fe807e1a61fc486920b"}]}' AS BLOB));
INSERT INTO "records" VALUES(1,6,'286d0741e4e2b512',CAST('{"format":1,"at":1798210320.359643,"events":[{"type":"call_settled","grant":"8a08c0ce2a831aa5.0","tool":"call_external_api","fingerprint":"fb808b4e8a97323dae59af53","result":"{\"quote\": 1}"}]}' AS BLOB));
INSERT INTO "records" VALUES(2,0,'24ccb132cc192f18',CAST('{"format":1,"at":1798210320.3636281,"events":[{"type":"opened","policy":"test","labels":{"team":"research"}},{"type":"announced","prompt":"37aa350ef63d5bdfd4b6ab5d","text":"[runbrake] budgets: this task may use at most 4 steps (model calls); 1 USD; search_web: 0 calls. Plan to finish within them."},{"type":"step_admitted","step":"33f2a8e9a13d190b","model":"test-model","hold":{"input":173,"output":66632},"hold_cost":999999000,"lease":30,"budgets":["[1798761600,\"team\",\"month\",{\"label.team\":\"research\"}]"]}]}' AS BLOB));
INSERT INTO "records" VALUES(2,1,'d2b9b7b49cc50bfd',CAST('{"format":1,"at":1798210320.3669846,"events":[{"type":"step_settled","step":"33f2a8e9a13d190b","usage":{"input":52,"output":20},"cost":456000,"model":"test-model","budgets":["[1798761600,\"team\",\"month\",{\"label.team\":\"research\"}]"],"marks":["161:3829779174"]},{"type":"answered"}]}' AS BLOB));
INSERT INTO "records" VALUES(2,2,'ba8cdb3d7a879c92',CAST('{"format":1,"at":1798210320.3708518,"events":[{"type":"step_admitted","step":"e23fce0c822de02a","model":"test-model","hold":{"input":52,"output":66625},"hold_cost":999531000,"lease":30,"budgets":["[1798761600,\"team\",\"month\",{\"label.team\":\"research\"}]"]}]}' AS BLOB));
INSERT INTO "records" VALUES(2,3,'2093cee10b87d190',CAST('{"format":1,"at":1798210320.37388,"events":[{"type":"step_settled","step":"e23fce0c822de02a","usage":{"input":52,"output":20},"cost":456000,"model":"test-model","budgets":["[1798761600,\"team\",\"month\",{\"label.team\":\"research\"}]"],"marks":["161:3829779174"]},{"type":"answered"}]}' AS BLOB));
INSERT INTO "records" VALUES(2,4,'baaed8e09961eec7',CAST('{"format":1,"at":1798210320.3774922,"events":[{"type":"step_admitted","step":"b70583555881aa09","model":"test-model","hold":{"input":52,"output":66595},"hold_cost":999081000,"lease":30,"budgets":["[1798761600,\"team\",\"month\",{\"label.team\":\"research\"}]"]}]}' AS BLOB));
INSERT INTO "records" VALUES(2,5,'ceae4aff65373a2a',CAST('{"format":1,"at":1798210320.380197,"events":[{"type":"step_settled","step":"b70583555881aa09","usage":{"input":52,"output":20},"cost":456000,"model":"test-model","budgets":["[1798761600,\"team\",\"month\",{\"label.team\":\"research\"}]"],"marks":["161:3829779174"]},{"type":"answered"}]}' AS BLOB));
INSERT INTO "records" VALUES(2,6,'d184611ba56d327a',CAST('{"format":1,"at":1798210320.383525,"events":[{"type":"step_admitted","step":"2320e783e6d0f442","model":"test-model","hold":{"input":52,"output":66565},"hold_cost":998631000,"lease":30,"budgets":["[1798761600,\"team\",\"month\",{\"label.team\":\"research\"}]"]}]}' AS BLOB));
INSERT INTO "records" VALUES(2,7,'16bb1070bb07699d',CAST('{"format":1,"at":1798210320.3860447,"events":[{"type":"step_settled","step":"2320e783e6d0f442","usage":{"input":52,"output":20},"cost":456000,"model":"test-model","budgets":["[1798761600,\"team\",\"month\",{\"label.team\":\"research\"}]"],"marks":["161:3829779174"]},{"type":"answered"}]}' AS BLOB));
INSERT INTO "records" VALUES(2,8,'f0857a920cf6fdf9',CAST('{"format":1,"at":1798210320.3894145,"events":[{"type":"stopped","outcome":"step_limit","limit":4,"used":4,"reason":"it has used 4 of 4 steps and needs another"}]}' AS BLOB));
CREATE TABLE trajectories (
        number INTEGER PRIMARY KEY, tenant TEXT NOT NULL, id TEXT NOT NULL,
        due REAL, expires REAL NOT NULL, UNIQUE (tenant, id));
INSERT INTO "trajectories" VALUES(1,'default','run-1',2.11357032035964298249e+09,2.4289303203596429824e+09);
INSERT INTO "trajectories" VALUES(2,'default','stopped',2.11357032038941454877e+09,2.42893032038941478721e+09);
CREATE INDEX trajectories_due ON trajectories (tenant, due) WHERE due IS NOT NULL;
CREATE INDEX trajectories_expires ON trajectories (expires);
CREATE INDEX notes_key ON notes (tenant, key);
CREATE INDEX notes_expires ON notes (expires);
CREATE INDEX counters_expires ON counters (expires);
CREATE INDEX posted_expires ON posted (expires);
CREATE INDEX ledger_expires ON ledger (expires);
COMMIT;
