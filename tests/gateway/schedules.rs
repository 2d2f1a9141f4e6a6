//! Results of scheduled jobs reach chats.

use super::*;

#[test]
fn a_job_made_in_a_chat_reports_there_unless_it_is_silent() {
    let bots = Bots::started(|request| match request.step() {
        0 if request.is("remind me") => Reply::call(
            "cronjob",
            json!({"action": "create", "schedule": "every 1d", "prompt": "the plants", "name": "plants"}),
        ),
        _ if request.is("the plants") => Reply::text("water them"),
        _ if request.is("all quiet") => Reply::text("[SILENT]"),
        _ => Reply::text("scheduled"),
    });
    bots.telegram.say(ME, "remind me");
    bots.telegram.wait_for(ME, "runs unattended");
    bots.telegram.say(ME, "/approve");
    bots.telegram.wait_for(ME, "scheduled");
    bots.run(&["cron", "create", "1d", "all quiet", "--deliver", &format!("telegram:{ME}")]).ok();
    bots.run(&["cron", "run", "all quiet"]).ok();
    eventually("the silent run", || bots.json(&["cron", "runs"])["runs"][0]["status"] == "ok");
    bots.run(&["cron", "run", "plants"]).ok();
    bots.telegram.wait_for(ME, "water them");
    assert_lacks(&bots.telegram.texts(ME).join(" "), "SILENT");
}

#[test]
fn a_platform_without_a_home_channel_keeps_a_report_from_no_other_chat() {
    let bots = Bots::started(|_| Reply::text("water them"));
    let chats = format!("discord,telegram:{ME}");
    bots.run(&["cron", "create", "every 1d", "plants", "--deliver", &chats]).ok();
    bots.run(&["cron", "run", "plants"]).ok();
    bots.telegram.wait_for(ME, "water them");
    eventually("the run to end", || bots.json(&["cron", "runs"])["runs"][0]["status"] == "ok");
    let job = &bots.json(&["cron", "list"])["jobs"][0];
    assert_contains(job["last_delivery_error"].text(), "no home channel");
}
