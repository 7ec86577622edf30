//! A tab of headless Chromium, driven by mouse and keyboard over the DevTools protocol.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use zipper::source::kafka::embedded::withhold_connections;

const FLAGS: [&str; 10] = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-sync",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/// `all` finds the elements that are shown, and `find` the first of them that has some text.
const FINDERS: &str = "
    const all = (selector) => [...document.querySelectorAll(selector)].filter((it) => it.checkVisibility({ visibilityProperty: true }));
    const words = (it) => it.innerText.trim().replace(/\\s+/g, ' ');
    const find = (selector, text = '') => all(selector).find((it) => words(it).includes(text));";

pub struct Browser {
    child: Child,
    answers: BufReader<ChildStdout>,
    session: Option<Value>,
    calls: u64,
    _profile: tempfile::TempDir,
}

impl Browser {
    /// Its zone is none that a test's table has, so that a time which it read would be wrong.
    pub fn start() -> Option<Browser> {
        if !Command::new("chromium").arg("--version").output().is_ok_and(|it| it.status.success()) {
            eprintln!("skipped: `chromium` is not on PATH");
            return None;
        }
        let profile = tempfile::tempdir().unwrap();
        let mut child = withhold_connections(&mut Command::new("sh"))
            .args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"])
            .args(FLAGS)
            .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .env("TZ", "America/Los_Angeles")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        let mut browser = Browser { child, answers, session: None, calls: 0, _profile: profile };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = Some(browser.call("Target.attachToTarget", attach)["sessionId"].take());
        browser.call("Runtime.enable", json!({}));
        browser.call("Log.enable", json!({}));
        browser.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true}));
        browser.resize(1400, 900);
        Some(browser)
    }

    /// Fails on an uncaught error, or a breach of the content security policy, since the last call.
    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.calls += 1;
        let mut call = json!({"id": self.calls, "method": method, "params": parameters});
        self.session.iter().for_each(|session| call["sessionId"] = session.clone());
        self.child.stdin.as_ref().unwrap().write_all(format!("{call}\0").as_bytes()).unwrap();
        loop {
            let mut bytes = Vec::new();
            self.answers.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "chromium has ended");
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            assert_ne!(message["method"], "Runtime.exceptionThrown", "{message}");
            assert_ne!(message["params"]["entry"]["source"], "security", "{message}");
            if message["id"] == self.calls {
                return message["result"].take();
            }
        }
    }

    /// The value of a script's last statement, which is null while the page is being replaced.
    #[track_caller]
    pub fn run(&mut self, script: &str) -> Value {
        let expression = format!("{{ {FINDERS} {script} }}");
        let call = json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let mut answer = self.call("Runtime.evaluate", call);
        assert!(answer["exceptionDetails"].is_null(), "{script}: {answer}");
        answer["result"]["value"].take()
    }

    /// The limit only keeps a broken test from hanging.
    #[track_caller]
    pub fn until(&mut self, condition: &str) {
        let started = Instant::now();
        while self.run(&format!("Boolean({condition})")) != true {
            let is_late = started.elapsed() > Duration::from_secs(90);
            assert!(!is_late, "never {condition} in: {}", self.run("words(document.body)"));
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Waits until what was asked for has been drawn.
    #[track_caller]
    fn settle(&mut self) {
        self.run("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))");
        self.until("find('#top h1') && !find('[aria-busy]')");
    }

    #[track_caller]
    pub fn open(&mut self, url: &str) {
        self.call("Page.navigate", json!({"url": "about:blank"}));
        self.until("location.href === 'about:blank'");
        self.call("Page.navigate", json!({"url": url}));
        self.settle();
    }

    pub fn resize(&mut self, width: u32, height: u32) {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", size);
    }

    #[track_caller]
    pub fn shows(&mut self, selector: &str, text: &str) {
        self.until(&format!("find({}, {})", json!(selector), json!(text)));
    }

    /// With each run of white space as one space.
    #[track_caller]
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        serde_json::from_value(self.run(&format!("all({}).map(words)", json!(selector)))).unwrap()
    }

    /// As the Copy buttons would give them.
    #[track_caller]
    pub fn commands(&mut self, card: &str) -> Vec<String> {
        let texts = self.run(&format!("all('{card} .command code').map((it) => it.textContent)"));
        serde_json::from_value(texts).unwrap()
    }

    #[track_caller]
    pub fn click(&mut self, selector: &str, text: &str) {
        self.shows(selector, text);
        let place = self.run(&format!(
            "const it = find({}, {});
             it.scrollIntoView({{ block: 'center' }});
             const [{{ x, y, width, height }}] = it.getClientRects();
             [x + width / 2, y + height / 2]",
            json!(selector),
            json!(text)
        ));
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({"type": kind, "x": place[0], "y": place[1], "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
        self.settle();
    }

    /// Replaces what an input holds.
    #[track_caller]
    pub fn type_in(&mut self, name: &str, text: &str) {
        self.run(&format!("const it = find('input[name={name}]'); it.focus(); it.select()"));
        self.call("Input.insertText", json!({"text": text}));
    }

    #[track_caller]
    pub fn enter(&mut self, name: &str, text: &str) {
        self.type_in(name, text);
        self.press("Enter");
    }

    #[track_caller]
    pub fn press(&mut self, key: &str) {
        let (code, text) = match key {
            "Enter" => (13, "\r"),
            "Tab" => (9, ""),
            _ => (0, ""),
        };
        for kind in ["keyDown", "keyUp"] {
            let event =
                json!({"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text});
            self.call("Input.dispatchKeyEvent", event);
        }
        self.settle();
    }
}

impl Drop for Browser {
    /// Chromium ends, with its helpers, when its pipe closes.
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let _ = self.child.wait();
    }
}
