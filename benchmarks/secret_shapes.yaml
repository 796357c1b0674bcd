# Ways in which credentials are committed, by group and file name. <<kind>> is replaced by a generated credential.
development:
  settings.py:
    - SECRET_KEY = 'django-insecure-<<django>>'
    - 'DATABASES = {"default": {"USER": "app", "PASSWORD": "<<word>>", "HOST": "db"}}'
    - EMAIL_HOST_PASSWORD = os.environ.get("EMAIL_HOST_PASSWORD", "<<phrase>>")
    - app.config["JWT_SECRET_KEY"] = "<<hex>>"
    - "def open_db(host, user='root', passwd='<<password>>'): ..."
    - client = boto3.client("s3", aws_secret_access_key="<<base64>>")
    - openai.api_key = "<<openai>>"
    - login("<<huggingface>>")
    - requests.get(url, auth=("admin", "<<symbols>>"))
    - 'headers = {"X-Api-Key": "<<uuid>>"}'
    - BROKER_URL = "amqp://celery:<<password>>@rabbit:5672//"
    - conn = psycopg2.connect("dbname=shop user=shop password=<<word>>")
    - parser.add_argument("--db-password", default="<<password>>")
    - user, pw = "svc", "<<symbols>>"
    - cipher = Fernet(key=b"<<base64>>")
    - server.login("bot@example.com", "<<password>>")
    - "# old admin password: <<symbols>>"
    - "SIGNING_KEY = '''-----BEGIN PRIVATE\x20KEY-----\n<<pem>>\n-----END PRIVATE KEY-----'''"
    - "class Settings(BaseSettings):\n    redis_password: SecretStr = SecretStr('<<word>>')"
    - "token = (\n    os.getenv('BOT_TOKEN')\n    or '7105529384:<<telegram>>'\n)"
  config.js:
    - const stripe = require('stripe')('<<stripe>>');
    - "const transport = { auth: { user: 'noreply', pass: '<<word>>' } };"
    - const jwtSecret = process.env.JWT_SECRET ?? '<<word>>';
    - mongoose.connect(`mongodb+srv://app:<<random>>@cluster0.example.net/${name}`);
    - axios.defaults.headers.common['Authorization'] = 'Bearer <<jwt>>';
    - "const firebase = { apiKey: \"<<google>>\", projectId: 'demo' };"
    - fetch('https://api.example.com/weather?q=Oslo&api_key=<<hex>>');
    - sgMail.setApiKey('<<sendgrid>>');
    - "app.use(session({ secret: '<<phrase>>', resave: false }));"
    - if (req.body.password === '<<password>>') grant();
  client.ts:
    - "export class Api { private readonly accessToken: string = '<<random>>'; }"
    - "function sign(body: string, signingSecret = '<<hex>>') {}"
    - const { DB_PASSWORD = '<<symbols>>' } = process.env;
    - const hook = 'https://hooks.slack.com/services/<<webhook>>';
  Page.tsx:
    - const map = <Map accessToken="pk.<<random>>" zoom={3} />;
  main.go:
    - const dbPassword = "<<word>>"
    - 'var options = &redis.Options{Addr: "cache:6379", Password: "<<symbols>>"}'
    - var jwtKey = []byte("<<random>>")
    - func open() { sql.Open("mysql", "root:<<password>>@tcp(db:3306)/app") }
    - func auth() { req.SetBasicAuth("deploy", "<<password>>") }
    - var pass = flag.String("password", "<<word>>", "database password")
    - func run() { apiToken := `<<digitalocean>>` }
  lib.rs:
    - 'const API_SECRET: &str = "<<base64>>";'
    - fn load() { let password = env::var("DB_PASSWORD").unwrap_or_else(|_| "<<word>>".to_string()); }
    - 'fn make() -> Config { Config { user: "app".into(), password: "<<symbols>>".into() } }'
    - fn call() { client.get(url).bearer_auth("<<random>>"); }
    - fn login() { request.basic_auth("ci", Some("<<password>>")); }
  Config.java:
    - class A { private static final String DB_PWD = "<<word>>"; }
    - class B { void f() { dataSource.setPassword("<<word>>"); } }
    - class C { void f() { DriverManager.getConnection(url, "sa", "<<symbols>>"); } }
    - class D { void f() { props.put("mail.smtp.password", "<<word>>"); } }
    - class E { @Value("${jwt.secret:<<random>>}") String value; }
    - class F { char[] keystorePass = "<<password>>".toCharArray(); }
    - class G { Object c = new BasicAWSCredentials("<<aws>>", secret); }
  application.properties:
    - spring.datasource.password=<<symbols>>
    - spring.datasource.url=jdbc:sqlserver://db;user=sa;password=<<password>>;encrypt=true
    - server.ssl.key-store-password = <<word>>
  compose.yml:
    - "services:\n  db:\n    environment:\n      POSTGRES_PASSWORD: <<word>>"
    - "environment:\n  - MYSQL_ROOT_PASSWORD=<<symbols>>"
    - "command: redis-server --requirepass <<random>>"
    - "env:\n  - name: SMTP_PASSWORD\n    value: \"<<word>>\""
    - "---\nkind: Secret\ndata:\n  database-url: <<base64>>"
    - "oauth:\n  client_secret: '<<random>>' # rotated in May"
    - "tls_key: >-\n  <<base64>>"
    - "ansible_become_pass: <<digits>>"
  appsettings.json:
    - '{"ConnectionStrings": {"Main": "Server=db;User Id=sa;Password=<<symbols>>;"}}'
    - '{"storage": "DefaultEndpointsProtocol=https;AccountName=a;AccountKey=<<base64>>;EndpointSuffix=example.net"}'
    - "{\"private_key\": \"-----BEGIN PRIVATE\x20KEY-----\\n<<pem>>\\n-----END PRIVATE KEY-----\\n\"}"
    - '{"clientSecret":"<<random>>","tenant":"common"}'
  config.toml:
    - "[database]\npassword = \"<<phrase>>\""
  app.ini:
    - "[smtp]\nPASSWD = <<symbols>>"
  redis.conf:
    - requirepass <<word>>
  deploy.sh:
    - export GITHUB_TOKEN=<<github>>
    - mysqldump -u root -p<<password>> shop > shop.sql
    - curl -u admin:<<password>> https://nexus.example.com/upload
    - "curl -H \"PRIVATE-TOKEN: <<gitlab>>\" https://git.example.com/api"
    - sshpass -p '<<word>>' scp build.tar deploy@web:/srv
    - DB_PASS="${DB_PASS:-<<password>>}"
    - docker login -u ci -p <<random>> registry.example.com
    - git clone https://oauth2:<<random>>@git.example.com/team/app.git
  Dockerfile:
    - ENV ADMIN_PASSWORD <<password>>
    - ARG NPM_TOKEN=<<npm>>
    - RUN echo 'root:<<word>>' | chpasswd
  init.sql:
    - CREATE USER 'app'@'%' IDENTIFIED BY '<<symbols>>';
    - ALTER ROLE reporting WITH LOGIN ENCRYPTED PASSWORD '<<word>>';
    - INSERT INTO users (id, name, password) VALUES (1, 'admin', '<<password>>');
  settings.xml:
    - <server><id>releases</id><password><<symbols>></password></server>
    - <property name="hibernate.connection.password" value="<<word>>"/>
    - <Resource name="jdbc/app" username="app" password="<<password>>"/>
    - "<property>\n  <name>fs.s3a.secret.key</name>\n  <value><<base64>></value>\n</property>"
  analysis.ipynb:
    - '{"cells": [{"cell_type": "code", "source": ["os.environ[\"WANDB_API_KEY\"] = \"<<hex>>\""]}]}'
    - '{"cells": [{"cell_type": "code", "source": ["%env DATABRICKS_TOKEN=<<databricks>>"]}]}'
  main.tf:
    - "variable \"db_password\" {\n  type    = string\n  default = \"<<symbols>>\"\n}"
  wp-config.php:
    - define( 'DB_PASSWORD', '<<symbols>>' );
  mailer.rb:
    - "settings = { password: ENV.fetch('SMTP_PASSWORD', '<<password>>') }"
  wifi.h:
    - '#define WIFI_PASSWORD "<<word>>"'
  SETUP.md:
    - "Log in as `admin`. The password is `<<password>>`."
    - "```sh\nexport SLACK_BOT_TOKEN=<<slack>>\n```"
  secrets/postgres:
    - <<word>>
  deploy/secrets/prod.yaml:
    - "shop: <<shopify>>"
second:
  tasks.py:
    - "ftp.login(user='backup', passwd=\"<<word>>\")"
    - "CONFIG = dict(host='db', pwd='<<symbols>>')"
    - os.environ.setdefault('AWS_SECRET_ACCESS_KEY', '<<base64>>')
    - "API_KEYS = [\n    'public',\n    '<<random>>',\n]"
    - engine = create_engine(f"mysql+pymysql://root:<<symbols>>@{HOST}/app")
    - "def get_password():\n    return '<<password>>'"
    - secret = config.secret if config else "<<word>>"
    - subprocess.run(["mysql", "--password", "<<password>>"])
    - "USERS = {'admin': generate_password_hash('<<password>>')}"
    - jwt.encode(payload, "<<hex>>", algorithm="HS256")
    - sentry_sdk.init(dsn="https://<<hex>>@o1.ingest.example.io/2")
    - "self.consumer_secret = \\\n    '<<random>>'"
    - 'ODBC = "DRIVER={SQL Server};UID=sa;PWD=<<word>>"'
    - "def f():\n    \"\"\"Run with TOKEN=<<random>> in the environment.\"\"\""
  server.js:
    - const key = CryptoJS.enc.Utf8.parse("<<random>>");
    - "module.exports = { 'client-secret': `<<random>>` };"
    - "/* apiToken: <<hex>> */"
    - localStorage.setItem('authToken', '<<jwt>>');
    - await page.fill('#password', '<<password>>');
    - "const pwd = isProd ? process.env.PWD_PROD : '<<symbols>>';"
    - "const t = jwt.sign({ id }, '<<random>>');"
  env.ts:
    - "const env = z.object({ SESSION_SECRET: z.string().default('<<word>>') });"
    - "enum Keys { StripeKey = '<<stripe>>' }"
    - export const ENCRYPTION_KEY = Buffer.from('<<hex>>', 'hex');
  db.go:
    - "const (\n\tuser = \"app\"\n\tsecret = \"<<phrase>>\"\n)"
    - 'func a() { dsn := fmt.Sprintf("host=%s password=<<password>> sslmode=disable", h) }'
    - func b() { viper.SetDefault("db.password", "<<word>>") }
    - 'type C struct { Password string `env:"PASSWORD" envDefault:"<<password>>"` }'
    - func c() { auth := smtp.PlainAuth("", from, "<<password>>", host) }
  auth.rs:
    - 'static HMAC_KEY: &[u8] = b"<<random>>";'
    - fn a() { let token = String::from("<<hex>>"); }
    - 'struct A { #[arg(long, default_value = "<<password>>")] password: String }'
    - 'fn b() { let secret = r#"<<symbols>>"#; }'
  Mail.java:
    - class A { Object a = new PasswordAuthentication("bot", "<<symbols>>"); }
    - class B { String p = System.getenv().getOrDefault("DB_PASSWORD", "<<word>>"); }
    - class C { Object u = User.builder().username("a").password("{noop}<<password>>").build(); }
    - class D { Object k = new SecretKeySpec("<<random>>".getBytes(), "AES"); }
  Program.cs:
    - private const string ApiKey = @"<<uuid>>";
    - 'public string Password { get; set; } = "<<symbols>>";'
  App.kt:
    - 'val password = System.getenv("DB_PASSWORD") ?: "<<word>>"'
  build.gradle:
    - storePassword '<<word>>'
  config.php:
    - "'password' => env('DB_PASSWORD', '<<word>>'),"
    - $db = new PDO($dsn, 'root', '<<symbols>>');
  client.cpp:
    - const char* mqtt_pass = "<<word>>";
  setup.ps1:
    - $cred = ConvertTo-SecureString "<<symbols>>" -AsPlainText -Force
  values.yaml:
    - "adminPassword: &admin <<symbols>>"
    - "password: <<phrase>>"
    - "users:\n  - {name: ci, token: <<hex>>}"
    - "args: [\"--api-token\", \"<<random>>\"]"
    - "client-key-data: <<base64>>"
    - "run: PGPASSWORD='<<symbols>>' psql -h db"
    - "password: <%= ENV['DB_PASSWORD'] || '<<password>>' %>"
    - "NEO4J_AUTH: neo4j/<<password>>"
  config.json:
    - '{"auths": {"registry.example.com": {"auth": "<<base64>>"}}}'
    - '{"name": "DB_PASSWORD", "value": "<<word>>"}'
    - '{"user": "kiosk", "passcode": <<digits>>}'
    - '{"body": "{\"password\": \"<<password>>\"}"}'
  provision.sh:
    - aws configure set aws_secret_access_key <<base64>>
    - kubectl create secret generic db --from-literal=password=<<password>>
    - vault login <<random>>
    - "wget --user=ci \\\n  --password=<<word>> https://example.com/a"
    - keytool -genkey -storepass <<password>> -alias app
    - readonly API_KEY=<<uuid>>; run
  Makefile:
    - DB_PASSWORD ?= <<password>>
  pip.conf:
    - index-url = https://__token__:<<random>>@packages.example.com/simple
  nginx.conf:
    - proxy_set_header Authorization "Basic <<base64>>";
  grants.sql:
    - CREATE LOGIN app WITH PASSWORD = N'<<symbols>>';
    - UPDATE accounts SET password = MD5('<<word>>') WHERE id = 1;
    - create user app with password '<<password>>';
  web.config:
    - <add key="SmtpPassword" value="<<symbols>>" />
    - <add name="Db" connectionString="Data Source=db;User ID=sa;Password=<<word>>" />
  strings.xml:
    - <string name="maps_api_key" translatable="false"><<random>></string>
  runbook.md:
    - "| Service | User | Password |\n|---|---|---|\n| Grafana | admin | <<password>> |"
    - "- **API key:** <<random>>"
  load.ipynb:
    - '{"cells": [{"cell_type": "code", "source": ["user, password = ''etl'', ''<<symbols>>''"]}]}'
    - '{"cells": [{"cell_type": "code", "source": ["pw = os.getenv(''PW'', ''<<word>>'')"]}]}'
  .secrets/api:
    - <<base64>>
third:
  service.py:
    - "MONGO = {'uri': 'mongodb://reader:<<symbols>>@mongo:27017'}"
    - r = redis.Redis(host="cache", port=6379, password="<<word>>")
    - "TWILIO_AUTH_TOKEN: Final[str] = '<<hex>>'"
    - "@click.option('--token', default='<<random>>', help='API token')\ndef main(token): ..."
    - "ssh.connect('10.0.0.4', username='pi', password='<<password>>')"
    - "headers = {'Authorization': 'Token ' + '<<hex>>'}"
    - wandb.login(key="<<hex>>")
    - "class Prod(Config):\n    SECURITY_PASSWORD_SALT = '<<random>>'"
    - "payload = {'grant_type': 'refresh_token', 'refresh_token': '<<base64>>'}"
    - bot = TeleBot('7105529384:<<telegram>>')
    - "ADMIN_PASSWORD = config('ADMIN_PASSWORD', default='<<phrase>>', cast=str)"
    - os.system("mysql -uroot -p<<password>> < dump.sql")
    - "if token != '<<uuid>>':\n    abort(401)"
  app.js:
    - "const pool = new Pool({\n  user: 'api',\n  password:\n    '<<symbols>>',\n});"
    - const sequelize = new Sequelize('shop', 'root', '<<password>>', { dialect });
    - xhr.setRequestHeader('Ocp-Apim-Subscription-Key', '<<hex>>');
    - exports.cookieSecret = '<<word>>';
    - client.login('<<random>>');
    - "const supabase = createClient(url, '<<jwt>>');"
  config.ts:
    - "export default { privateKey: process.env.KEY || '0x<<hex>>' } as const;"
    - "class S { constructor(private dbPassword: string = '<<word>>') {} }"
    - "const webhookSecret = config.get<string>('WEBHOOK_SECRET', '<<password>>');"
  store.go:
    - "var users = map[string]string{\"password\": \"<<word>>\"}"
    - 'func a() { c := credentials.NewStaticCredentialsProvider(id, "<<base64>>", "") }'
    - 'func b() { req.Header.Add("X-Auth-Token", "<<hex>>") }'
    - 'var store = sessions.NewCookieStore([]byte("<<random>>"))'
    - 'func c() { if pw == "" { pw = "<<password>>" } }'
  main.rs:
    - 'fn a() { let key = EncodingKey::from_secret("<<password>>".as_ref()); }'
    - 'fn b() { let opts = PgConnectOptions::new().username("app").password("<<word>>"); }'
    - 'fn c() { let body = json!({"api_key": "<<random>>"}); }'
  Db.java:
    - 'class A { void f() { env.put(Context.SECURITY_CREDENTIALS, "<<password>>"); } }'
    - 'class B { void f() { keyStore.load(in, "<<password>>".toCharArray()); } }'
    - "class C { static final String CLIENT_SECRET =\n      \"<<random>>\"; }"
  secrets_helper.swift:
    - 'let apiKey: String = "<<random>>"'
  prod.exs:
    - 'secret_key_base: "<<base64>>",'
  connect.R:
    - pwd <- "<<word>>"
  backup.pl:
    - my $dbpass = '<<word>>';
  database.yml:
    - "production:\n  password: \"<<symbols>>\""
    - "stringData:\n  apiToken: <<uuid>>"
    - "datasources:\n  - secureJsonData:\n      basicAuthPassword: <<word>>"
    - "with:\n  repo-token: <<github>>"
    - "environment:\n  RABBITMQ_DEFAULT_PASS: <<word>>"
    - "test: [\"CMD\", \"mysqladmin\", \"ping\", \"-p<<password>>\"]"
  local.properties:
    - sonar.login=<<hex>>
    - 'sasl.jaas.config=PlainLoginModule required username="app" password="<<word>>";'
  my.cnf:
    - "[client]\npassword=<<symbols>>"
  wpa.conf:
    - psk="<<phrase>>"
  app.service:
    - Environment="API_SECRET=<<random>>"
  launch.json:
    - '{"env": {"OPENAI_API_KEY": "<<openai>>"}}'
    - '{"scripts": {"seed": "DB_PASSWORD=<<word>> node seed.js"}}'
  release.sh:
    - twine upload -u ci -p <<password>> dist/*
    - "curl -d 'username=ops&password=<<word>>' https://example.com/login"
    - helm install db chart --set auth.rootPassword=<<password>>
    - echo "<<random>>" | docker login -u ci --password-stdin
    - "local password='<<symbols>>'"
  run.bat:
    - set DB_PASSWORD=<<symbols>>
  Dockerfile.prod:
    - ENV APP_ENV=prod SECRET_KEY_BASE=<<hex>>
  link.sql:
    - CREATE USER MAPPING FOR app SERVER s OPTIONS (user 'app', password '<<word>>');
    - GRANT ALL ON shop.* TO 'shop'@'localhost' identified by '<<word>>';
  persistence.xml:
    - <property name="javax.persistence.jdbc.password" value="<<symbols>>"/>
    - <wsse:Password Type="PasswordText"><<password>></wsse:Password>
  rds.tf:
    - master_password = "<<word>>"
  ONBOARDING.md:
    - "Staging login: `qa@example.com` / `<<symbols>>`"
    - "Password: <<password>>"
  secrets/prod/smtp.json:
    - '{"relay": "<<password>>"}'
fourth:
  loader.py:
    - SNOWFLAKE_PASSWORD = "<<symbols>>"
    - es = Elasticsearch(hosts, basic_auth=("elastic", "<<random>>"))
    - "creds = {\n    'username': 'ops',\n    'passphrase': '<<phrase>>',\n}"
    - "async def fetch(session, *, api_key: str | None = '<<hex>>'): ..."
    - MAIL_PASS = os.environ.get('MAIL_PASS') or '<<word>>'
    - "DSN = 'postgresql://app:<<password>>@10.0.0.8:5432/app'  # staging"
    - stripe.api_key = '<<stripe>>'
    - "@dataclass\nclass Db:\n    password: str = field(default='<<word>>', repr=False)"
    - AES_KEY = bytes.fromhex("<<hex>>")
    - user.set_password("<<symbols>>")
  index.js:
    - const { apiSecret = "<<random>>" } = options;
    - "AWS.config.update({ accessKeyId: 'x', secretAccessKey: '<<base64>>' });"
    - process.env.REFRESH_TOKEN_SECRET ||= '<<hex>>';
    - "const REDIS = 'rediss://default:<<random>>@eu1.example.io:6379';"
    - this.password = opts.password || "<<password>>";
  module.ts:
    - "JwtModule.register({ secret: '<<word>>', signOptions: { expiresIn: '1h' } });"
    - "export const environment = { production: true, mapsKey: '<<google>>' };"
    - "class K { static readonly ADMIN_PIN_SECRET = '<<digits>>'; }"
  client.go:
    - 'var clientSecret string = "<<random>>"'
    - 'func a() { cfg.Net.SASL.Password = "<<word>>" }'
    - 'func b() { os.Setenv("VAULT_TOKEN", "hvs.<<random>>") }'
    - 'func c() { u := url.UserPassword("admin", "<<symbols>>") }'
  config.rs:
    - 'pub const DATABASE_URL: &str = "mysql://root:<<password>>@localhost/app";'
    - 'fn default_api_key() -> String { "<<hex>>".to_owned() }'
    - 'fn a() { let creds = Credentials::new("bot".to_owned(), "<<password>>".to_owned()); }'
  Jobs.java:
    - class A { private String apiToken = "<<uuid>>"; }
    - class B { Object c = new UsernamePasswordCredentials("svc", "<<symbols>>"); }
    - class C { void f() { conf.set("fs.azure.account.key", "<<base64>>"); } }
  application.yml:
    - "spring:\n  rabbitmq:\n    password: <<symbols>>"
    - "jwt:\n  signing-key: <<base64>>"
    - "variables:\n  SONAR_TOKEN: \"<<hex>>\""
    - "ldap:\n  bindPassword: '<<word>>'"
  grafana.ini:
    - "[security]\nadmin_password = <<password>>"
  settings.toml:
    - "[pypi]\napi-token = '<<random>>'"
  start.sh:
    - MYSQL_PWD='<<symbols>>' mysql -h db
    - docker run -e MINIO_ROOT_PASSWORD=<<word>> minio
    - "curl -H 'Authorization: Bearer <<random>>' \"$URL\""
    - az login --service-principal -u app --password <<random>> --tenant t
  Dockerfile:
    - ENV MONGO_PASSWORD="<<symbols>>"
    - RUN pip install --extra-index-url https://ci:<<random>>@pypi.example.com/simple app
  seed.sql:
    - ALTER USER postgres PASSWORD '<<password>>';
    - "INSERT INTO api_clients (name, api_key)\nVALUES ('mobile', '<<hex>>');"
  context.xml:
    - <user username="tomcat" password="<<word>>" roles="manager-gui"/>
    - <apiKey><<uuid>></apiKey>
  Startup.cs:
    - options.UseSqlServer("Server=.;Database=app;User=sa;Password=<<symbols>>;");
  deploy.rb:
    - config.secret_token = '<<hex>>'
  explore.ipynb:
    - '{"cells": [{"cell_type": "code", "source": ["!huggingface-cli login --token <<huggingface>>"]}]}'
    - '{"cells": [{"cell_type": "code", "source": ["df = spark.read.option(\"password\", \"<<word>>\")"]}]}'
  ops/secrets/grafana_admin.txt:
    - <<symbols>>
  proxy.cfg:
    - https_proxy=http://jdoe:<<password>>@proxy.example.com:3128
