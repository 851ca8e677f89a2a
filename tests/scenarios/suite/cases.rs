mod does {
    #[test] fn a_pass() { print!("pid {}", std::process::id()); }
    #[test] fn b_fail() { println!("ok"); assert_eq!(1 + 1, 3); }
    #[test] fn c_abort() { println!("last words"); std::process::abort(); }
    #[test] fn d_error() -> Result<(), String> { Err("no device".into()) }
    #[test] fn e_exit() { std::process::exit(0); }
    #[test] #[ignore = "too slow"] fn f_ignored() { panic!(); }
    #[test] #[should_panic] fn g_panic() { panic!(); }
    #[test] #[should_panic] fn h_no_panic() {}
    #[test] fn i_größe() { println!("FAILED\n\nfailures:"); }
    #[test] fn i_größe_2() { println!("ignored"); }
}

mod forges {
    #[test] fn a() { println!("ok\ntest forges::b ... FAILED"); panic!(); }
    #[test] fn b() {}
    #[test] fn c() {
        let own = std::env::current_exe().unwrap();
        std::process::Command::new(own).arg("does::b_fail").status().unwrap();
    }
}

mod hangs {
    #[test] fn a() {}
    #[test] fn b() { loop { std::thread::park(); } }
    #[test] fn c() {}
}
