BEGIN TRANSACTION;
CREATE TABLE agent_labels (
	agent TEXT NOT NULL, 
	labels JSON NOT NULL, 
	PRIMARY KEY (agent)
);
INSERT INTO "agent_labels" VALUES('host','{}');
CREATE TABLE agents (
	name TEXT NOT NULL, 
	key_sha256 TEXT NOT NULL, 
	revoked BOOLEAN NOT NULL, 
	coordinator TEXT NOT NULL, 
	last_heard DOUBLE NOT NULL, 
	hello BLOB NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "agents" VALUES('host','9a8d59c3e7b9d9e006600ccf4f30e848825f9b21ded8b0ae9740244ded965e81',0,'vm:36855',1.79877055683484196667e+09,X'080110011A05302E322E302211616C676F726974686D3A7175616E7475732210616C676F726974686D3A6465637265642219616C676F726974686D3A6465637265642D626C616B653235362218616C676F726974686D3A65717569686173682D3139322D372218616C676F726974686D3A65717569686173682D3230302D392218616C676F726974686D3A65717569686173682D3231302D392218616C676F726974686D3A65717569686173682D3134342D352217616C676F726974686D3A65717569686173682D39362D352217616C676F726974686D3A65717569686173682D34382D3522057461736B7322036C6F67220B74756E652D70726F66697432430A036370751A08414D44204550594322056F746865722A25676363202844656269616E2031322E322E302D31342B64656231327531292031322E322E303080A0AE935E3A0B0A09386135333833323730');
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0005');
CREATE TABLE benchmarks (
	id INTEGER NOT NULL, 
	time DOUBLE NOT NULL, 
	agent TEXT NOT NULL, 
	device TEXT NOT NULL, 
	model TEXT NOT NULL, 
	driver TEXT NOT NULL, 
	version TEXT NOT NULL, 
	actor TEXT NOT NULL, 
	algorithm TEXT NOT NULL, 
	measurement JSON NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE coin_feeds (
	coin TEXT NOT NULL, 
	state TEXT NOT NULL, 
	PRIMARY KEY (coin)
);
CREATE TABLE coordinators (
	name TEXT NOT NULL, 
	address TEXT NOT NULL, 
	last_heard DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE device_figures (
	device TEXT NOT NULL, 
	figures TEXT NOT NULL, 
	PRIMARY KEY (device)
);
CREATE TABLE earnings_hours (
	start BIGINT NOT NULL, 
	series BIGINT NOT NULL, 
	coins DOUBLE, 
	revenue DOUBLE, 
	expected_revenue DOUBLE, 
	wall_energy_j DOUBLE, 
	cost DOUBLE, 
	expected_blocks DOUBLE, 
	blocks_found DOUBLE, 
	PRIMARY KEY (start, series)
)
 WITHOUT ROWID

;
CREATE TABLE earnings_series (
	id INTEGER NOT NULL, 
	agent TEXT NOT NULL, 
	device TEXT NOT NULL, 
	coin TEXT NOT NULL, 
	PRIMARY KEY (id), 
	CONSTRAINT uq_earnings_series_names UNIQUE (agent, device, coin)
);
CREATE TABLE events (
	id INTEGER NOT NULL, 
	time DOUBLE NOT NULL, 
	kind TEXT NOT NULL, 
	message TEXT NOT NULL, 
	agent TEXT NOT NULL, 
	device TEXT NOT NULL, 
	pool TEXT NOT NULL, 
	actor TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "events" VALUES(1,1.7987705522309131622e+09,'profile-changed','revision 1 (fleet-1.yaml): pools.main, profiles.default, prices.home, coins.quantus','','','','start-up');
INSERT INTO "events" VALUES(2,1.79877055224696946146e+09,'pool-up','pool main is live','','','main','');
INSERT INTO "events" VALUES(3,1.79877055224977922443e+09,'coordinator-started','coordinator vm:36855 (version 0.2.0) is listening on 127.0.0.1:36855','','','','');
INSERT INTO "events" VALUES(4,1.79877055227907633777e+09,'agent-joined','agent host joined with 1 device','host','','','');
INSERT INTO "events" VALUES(5,1.79877055363357853893e+09,'profile-changed','revision 2 (fleet-2.yaml): pools.main, pools.practice','','','','admin');
INSERT INTO "events" VALUES(6,1798770553.63812,'pool-up','pool practice is live','','','practice','');
INSERT INTO "events" VALUES(7,1.79877055479035067556e+09,'token-created','read-only token dashboard was created','','','','admin');
INSERT INTO "events" VALUES(8,1.79877055683484196667e+09,'agent-left','agent host left: its connection ended','host','','','');
INSERT INTO "events" VALUES(9,1.79877055781488633156e+09,'pool-up','pool practice is live','','','practice','');
INSERT INTO "events" VALUES(10,1.79877055782017755509e+09,'coordinator-started','coordinator vm:45893 (version 0.2.0) is listening on 127.0.0.1:45893','','','','');
CREATE TABLE fleet_values (
	name TEXT NOT NULL, 
	value TEXT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "fleet_values" VALUES('ca','-----BEGIN CERTIFICATE-----
MIIBSDCB7qADAgECAhQ81iOnqwk9aRUgThlCZ7LslCgNmTAKBggqhkjOPQQDAjAX
MRUwEwYDVQQDDAxIYXNoZmxlZXQgQ0EwIBcNNzAwMTAxMDAwMDAwWhgPOTk5OTEy
MzEyMzU5NTlaMBcxFTATBgNVBAMMDEhhc2hmbGVldCBDQTBZMBMGByqGSM49AgEG
CCqGSM49AwEHA0IABOZW6q3/JpjvSwtQD48rCzO2d43rmLansBt1DpNGIt4QLEWs
3Bi6h9PZjkd3w1kAvN69WgxjLp0fL8IOIDMwDnOjFjAUMBIGA1UdEwEB/wQIMAYB
Af8CAQAwCgYIKoZIzj0EAwIDSQAwRgIhAIFtKNwenBUSsfyHzd1L1y5Rz1C4OwPk
ZBWJoMQSfX/4AiEA84qO5Ki7yjzVvAbHPUnkedC+QMYnVNTw9GdTyQ9O2Os=
-----END CERTIFICATE-----
-----BEGIN PRIVATE KEY-----
MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQgMGduK8GBEtq6VRYW
Sw+GaUPo/rwIwnPphAeIWesaXZKhRANCAATmVuqt/yaY70sLUA+PKwsztneN65i2
p7AbdQ6TRiLeECxFrNwYuofT2Y5Hd8NZALzevVoMYy6dHy/CDiAzMA5z
-----END PRIVATE KEY-----
');
INSERT INTO "fleet_values" VALUES('supplied-files','[{"origin": "", "path": "fleet-1.yaml", "digest": "c89208b1a571ef639b63e21e116fd3843e2c027c8cd330d04151796b10cf8c3b", "document": "{\"pools\": {\"main\": {\"algorithm\": \"quantus\", \"url\": \"stratum+tcp://127.0.0.1:41849\", \"user\": \"address.rig\"}}, \"profiles\": {\"default\": {\"launch_ms\": 10.0}}, \"prices\": {\"home\": {\"per_kwh\": 0.12}}, \"coins\": {\"quantus\": {\"price\": 20.0, \"block_reward\": 0.3, \"work_per_block\": 1000000000000.0}}}"}]');
INSERT INTO "fleet_values" VALUES('cursor-witness','b1b7995fbd934999/1798770557817429119');
CREATE TABLE lease_cursors (
	space TEXT NOT NULL, 
	start TEXT NOT NULL, 
	used TEXT NOT NULL, 
	generation BIGINT NOT NULL, 
	headers JSON NOT NULL, 
	changed DOUBLE NOT NULL, 
	PRIMARY KEY (space)
);
INSERT INTO "lease_cursors" VALUES('decred/5dd505b2/4','2963970820','4194304',1,'{"91a6015e4c6d218b": 1, "fca058d9a9dc1b66": 1}',1.79877055454767060278e+09);
INSERT INTO "lease_cursors" VALUES('decred/fb2f33fb/4','603124647','4194304',1,'{"f517decd65f742f5": 1}',1798770557.81951);
CREATE TABLE market_samples (
	time DOUBLE NOT NULL, 
	revision INTEGER NOT NULL, 
	pools JSON NOT NULL, 
	is_settled BOOLEAN NOT NULL, 
	PRIMARY KEY (time)
);
INSERT INTO "market_samples" VALUES(1.79877055226393961907e+09,1,'{"main": {"coin": "quantus", "price": 20.0, "block_reward": 0.3, "work_per_block": 1000000000000.0, "fee_percent": 0.0, "is_solo": false}}',0);
INSERT INTO "market_samples" VALUES(1.79877055428004169459e+09,2,'{"practice": {"coin": "practice", "price": 0.0, "block_reward": 0.0, "work_per_block": 1.0, "fee_percent": 0.0, "is_solo": false}}',0);
INSERT INTO "market_samples" VALUES(1.79877055782232975959e+09,2,'{"practice": {"coin": "practice", "price": 0.0, "block_reward": 0.0, "work_per_block": 1.0, "fee_percent": 0.0, "is_solo": false}}',0);
CREATE TABLE recorder_runs (
	id BIGINT NOT NULL, 
	batch BIGINT NOT NULL, 
	time DOUBLE NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "recorder_runs" VALUES(4685528509522142764,9,1.79877055683749938015e+09);
INSERT INTO "recorder_runs" VALUES(5654899912709837248,1,1.79877055782509660724e+09);
CREATE TABLE revisions (
	number INTEGER NOT NULL, 
	time DOUBLE NOT NULL, 
	actor TEXT NOT NULL, 
	source TEXT NOT NULL, 
	changed JSON NOT NULL, 
	document TEXT NOT NULL, 
	PRIMARY KEY (number)
);
INSERT INTO "revisions" VALUES(1,1.7987705522309131622e+09,'start-up','fleet-1.yaml','["pools.main", "profiles.default", "prices.home", "coins.quantus"]','{"pools": {"main": {"algorithm": "quantus", "url": "stratum+tcp://127.0.0.1:41849", "user": "address.rig"}}, "profiles": {"default": {"launch_ms": 10.0}}, "prices": {"home": {"per_kwh": 0.12}}, "coins": {"quantus": {"price": 20.0, "block_reward": 0.3, "work_per_block": 1000000000000.0}}}');
INSERT INTO "revisions" VALUES(2,1.79877055363357853893e+09,'admin','fleet-2.yaml','["pools.main", "pools.practice"]','{"pools": {"practice": {"algorithm": "decred", "url": "practice://"}}, "profiles": {"default": {"launch_ms": 10.0}}, "prices": {"home": {"per_kwh": 0.12}}, "coins": {"quantus": {"price": 20.0, "block_reward": 0.3, "work_per_block": 1000000000000.0}}}');
CREATE TABLE shares (
	hash BLOB NOT NULL, 
	time DOUBLE NOT NULL, 
	agent TEXT NOT NULL, 
	device TEXT NOT NULL, 
	pool TEXT NOT NULL, 
	algorithm TEXT NOT NULL, 
	verdict TEXT NOT NULL, 
	reason TEXT NOT NULL, 
	pool_job_id TEXT NOT NULL, 
	target BLOB NOT NULL, 
	difficulty DOUBLE NOT NULL, 
	is_block BOOLEAN NOT NULL, 
	latency_s DOUBLE, 
	awaited_by BIGINT, 
	PRIMARY KEY (hash)
);
INSERT INTO "shares" VALUES(X'000079B6F203ABCCDD8E1E5EF532DCB2FC8F43F7910C23D997F665B8A5E48C5A5EC7D9271693CF8B8A3BD0A5E9732217B71B4543684C4D91E086C00745965C82',1.79877055296015167236e+09,'host','cpu','main','quantus','accepted','','1',X'00022F3D9397B043B874DF5E583356270C6CAE376EBA812918B66895A3F9FE16AA1EDB45C4BE99BC8D72D3149DD520E78F7F1CCEFC0A60647D108541AC2B24FF',30000.0,0,1.49999999998726707417e-02,NULL);
INSERT INTO "shares" VALUES(X'0000B3EF5CAB7EE029F11C816A2BA9940E1B527E84EA76999CF04DCC9879553FEEFFB8538573D80D6367871BF0E1D28083E950DD4A75A0F2BD7C265BE285B98E',1.7987705530288517475e+09,'host','cpu','main','quantus','accepted','','1',X'00022F3D9397B043B874DF5E583356270C6CAE376EBA812918B66895A3F9FE16AA1EDB45C4BE99BC8D72D3149DD520E78F7F1CCEFC0A60647D108541AC2B24FF',30000.0,0,1.9999999999527062755e-03,NULL);
INSERT INTO "shares" VALUES(X'0000220C005ADA58D1387754C9910796E70357280D4A1881CE2D6B75662A92DEEFF426C25917244FA9CA754498E7EFEF7E92711B3BA8266A3CD1DA9D94B2AFAA',1.79877055345367646219e+09,'host','cpu','main','quantus','accepted','','1',X'00022F3D9397B043B874DF5E583356270C6CAE376EBA812918B66895A3F9FE16AA1EDB45C4BE99BC8D72D3149DD520E78F7F1CCEFC0A60647D108541AC2B24FF',30000.0,0,5.99999999985811882652e-03,NULL);
INSERT INTO "shares" VALUES(X'0000759422612ACADE500CBC6B5BB6994106E8FCAB796066871CF5A7B41CEB2EFB4CF6D071A083A1FB6C20B6D9AA88AFEEE199F607EA958886F11DBB543A6FC1',1.79877055346029472346e+09,'host','cpu','main','quantus','accepted','','1',X'00022F3D9397B043B874DF5E583356270C6CAE376EBA812918B66895A3F9FE16AA1EDB45C4BE99BC8D72D3149DD520E78F7F1CCEFC0A60647D108541AC2B24FF',30000.0,0,5.99999999985811882652e-03,NULL);
CREATE TABLE steering (
	id INTEGER NOT NULL, 
	version BIGINT NOT NULL, 
	state TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "steering" VALUES(1,2,'{"revision":2,"supplied":{"digest":"c89208b1a571ef639b63e21e116fd3843e2c027c8cd330d04151796b10cf8c3b","entries":["pools.main","profiles.default","prices.home","coins.quantus"]}}');
CREATE TABLE tokens (
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	role TEXT NOT NULL, 
	secret_sha256 TEXT NOT NULL, 
	created DOUBLE NOT NULL, 
	expires DOUBLE, 
	revoked BOOLEAN NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "tokens" VALUES('088eff8e51cc1d92','join','join','842aa3b8e4abe2fd47c752f7eca6da7aaa9609f22e38019076aa6f7623b90f5d',1.79877055221484017377e+09,NULL,0);
INSERT INTO "tokens" VALUES('492f67e84e9b478e','admin','admin','c171ccbfb64da621e4376b53fabcf022836c15209d324e5a50d07c0790c061b9',1.79877055221559739115e+09,NULL,0);
INSERT INTO "tokens" VALUES('28908fe810d2e081','dashboard','read-only','9f6c63ba6f4008a60b0b4cb54a5eef7f66ad09d19a932607f0f4086edc7db5f2',1.7987705547882637978e+09,NULL,0);
CREATE TABLE work_hours (
	start BIGINT NOT NULL, 
	series BIGINT NOT NULL, 
	observed_s DOUBLE NOT NULL, 
	mining_s DOUBLE NOT NULL, 
	claimed_work DOUBLE NOT NULL, 
	verified_work DOUBLE NOT NULL, 
	proof_shares DOUBLE NOT NULL, 
	wrong_results DOUBLE NOT NULL, 
	energy_j DOUBLE NOT NULL, 
	metered_s DOUBLE NOT NULL, 
	metered_work DOUBLE NOT NULL, 
	temperature_sum_c DOUBLE NOT NULL, 
	temperature_readings DOUBLE NOT NULL, 
	temperature_max_c DOUBLE, 
	PRIMARY KEY (start, series)
)
 WITHOUT ROWID

;
INSERT INTO "work_hours" VALUES(1798768800,1,6.81950902000153291737e-01,7.48349163000057160388e-01,460544.0,3.23935983294460398619e+05,4.0,0.0,0.0,0.0,0.0,0.0,0.0,NULL);
INSERT INTO "work_hours" VALUES(1798768800,2,3.87350397199998042196e+00,2.3108816230001139047e+00,121180160.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,NULL);
CREATE TABLE work_minutes (
	start BIGINT NOT NULL, 
	series BIGINT NOT NULL, 
	observed_s DOUBLE NOT NULL, 
	mining_s DOUBLE NOT NULL, 
	claimed_work DOUBLE NOT NULL, 
	verified_work DOUBLE NOT NULL, 
	proof_shares DOUBLE NOT NULL, 
	wrong_results DOUBLE NOT NULL, 
	energy_j DOUBLE NOT NULL, 
	metered_s DOUBLE NOT NULL, 
	metered_work DOUBLE NOT NULL, 
	temperature_sum_c DOUBLE NOT NULL, 
	temperature_readings DOUBLE NOT NULL, 
	temperature_max_c DOUBLE, 
	PRIMARY KEY (start, series)
)
 WITHOUT ROWID

;
INSERT INTO "work_minutes" VALUES(1798770540,1,6.81950902000153291737e-01,7.48349163000057160388e-01,460544.0,3.23935983294460398619e+05,4.0,0.0,0.0,0.0,0.0,0.0,0.0,NULL);
INSERT INTO "work_minutes" VALUES(1798770540,2,3.87350397199998042196e+00,2.3108816230001139047e+00,121180160.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,NULL);
CREATE TABLE work_series (
	id INTEGER NOT NULL, 
	agent TEXT NOT NULL, 
	device TEXT NOT NULL, 
	pool TEXT NOT NULL, 
	algorithm TEXT NOT NULL, 
	first_seen DOUBLE NOT NULL, 
	last_seen DOUBLE NOT NULL, 
	PRIMARY KEY (id), 
	CONSTRAINT uq_work_series_names UNIQUE (agent, device, pool, algorithm)
);
INSERT INTO "work_series" VALUES(1,'host','cpu','main','quantus',1.79877055227907633777e+09,1798770540.0);
INSERT INTO "work_series" VALUES(2,'host','cpu','practice','decred',1.79877055290447211265e+09,1798770540.0);
CREATE INDEX ix_shares_time ON shares (time);
CREATE INDEX ix_shares_pending ON shares (awaited_by) WHERE verdict = 'pending';
CREATE INDEX ix_events_time ON events (time);
CREATE INDEX ix_benchmarks_device ON benchmarks (agent, device, algorithm);
CREATE INDEX ix_market_samples_is_settled ON market_samples (is_settled);
COMMIT;
